"""Poet (Zhang et al., ACM MM 2020), with its ablations as settings. docs/method.md lists the departures.

The encoder's layers work on the graph's nodes v [B, frames, parts + 1, D].
"""

from typing import Annotated, Literal, NamedTuple

import torch
from torch import Tensor, nn

from poet.models.interface import Above, Batch, CaptionModel, Filtered, Focus, Sizes, State
from poet.models.kernels.dispatch import Reader, neighbour_max
from poet.models.kernels.linear import Linear, linear
from poet.models.layers import GRU, AdditiveAttention, Dropout, GRUStep, Mixer, Pointer, WordEmbedding, masked_mean
from poet.text.special import PAD

EMBEDDING_STD = 0.02


def _embedding_table(*shape: int) -> nn.Parameter:
    return nn.Parameter(EMBEDDING_STD * torch.randn(*shape))


class VideoGraph(nn.Module):
    """Builds a node for each part and each frame, marked with its order and type (eq. 1-3)."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.part_order = _embedding_table(sizes.frames, 1, sizes.part_dim)
        self.part_type = _embedding_table(sizes.parts, sizes.part_dim)
        self.frame_order = _embedding_table(sizes.frames, sizes.frame_dim)
        self.frame_type = _embedding_table(sizes.frame_dim)
        self.project_part = Linear(sizes.part_dim, sizes.width)
        self.project_frame = Linear(sizes.frame_dim, sizes.width)

    def forward(self, batch: Batch) -> Tensor:
        count = batch.frames.size(1)
        parts = self.project_part(batch.parts + (self.part_order[:count] + self.part_type))
        frames = self.project_frame(batch.frames + (self.frame_order[:count] + self.frame_type))
        return torch.cat([parts, frames[:, :, None]], 2)


class SpatialTemporalInference(nn.Module):
    """Updates each node from its neighbours: the rest of its frame, and its own type in other frames (eq. 4-7)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.edge_root = Linear(width, 1)
        self.edge_neighbour = Linear(width, 1, bias=False)
        self.neighbour = Linear(width, width)
        self.root = Linear(width, width)
        self.gate_neighbour = Linear(width, width)
        self.gate_root = Linear(width, width)

    def forward(self, v: Tensor, frame_mask: Tensor) -> Tensor:
        edges = linear(v, torch.cat([self.edge_root.weight, self.edge_neighbour.weight]))  # eq. 4
        strongest = neighbour_max(v, edges[..., 0] + self.edge_root.bias, edges[..., 1], frame_mask)  # eq. 5
        both = torch.cat([strongest, v], -1)
        update = _sum_of_linears(both, self.neighbour, self.root)  # eq. 6
        gate = _sum_of_linears(both, self.gate_neighbour, self.gate_root).sigmoid_()
        return torch.addcmul(v, gate, update)  # eq. 7


def _sum_of_linears(both: Tensor, first: nn.Linear, second: nn.Linear) -> Tensor:
    """Return first(a) + second(b) for both = [a, b], as one matrix product."""
    return linear(both, torch.cat([first.weight, second.weight], 1), first.bias + second.bias)


class GraphConvolution(nn.Module):
    """Kipf and Welling's layer on the same graph. All degrees are equal, so its normalisation is a mean."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = Linear(width, width)

    def forward(self, v: Tensor, frame_mask: Tensor) -> Tensor:
        real = frame_mask[:, :, None, None]
        total = v.sum(2, keepdim=True) + (v * real).sum(1, keepdim=True) - v
        degree = v.size(2) + real.sum(1, keepdim=True) - 1
        return self.linear(total / degree).relu()


class KnowledgeLeveraging(nn.Module):
    """Filters the aspects, writes them to a memory, and lets each node read it (eq. 8-13).

    Padding is no aspect. The best aspect always passes, and an item without aspects reads nothing.
    """

    def __init__(self, width: int, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma
        self.importance = Linear(2 * width, 1)
        self.write_aspect = Linear(width, width)
        self.write_video = Linear(width, width)
        self.attention = AdditiveAttention(width)

    def filter(self, video: Tensor, aspects: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """Return each aspect's importance [B, A, 1], and which aspects are kept."""
        with torch.autocast(video.device.type, enabled=False):  # rounding would flip the kept set
            alpha = torch.sigmoid(self.importance(torch.cat([aspects, video.expand_as(aspects)], -1)))  # eq. 9
            share = alpha[..., 0].masked_fill(~present, torch.finfo(alpha.dtype).min).softmax(-1)
            is_above_mean = share > 1 / present.sum(-1, keepdim=True).clamp(min=1)  # eq. 10
            is_best = share == share.amax(-1, keepdim=True)
            return alpha, (is_above_mean | is_best) & present

    def forward(self, v: Tensor, node_mask: Tensor, aspects: Tensor, present: Tensor) -> tuple[Tensor, Filtered]:
        nodes = v.flatten(1, 2)
        video = masked_mean(nodes, node_mask)  # eq. 8
        alpha, kept = self.filter(video, aspects, present)
        memory = alpha * self.write_aspect(aspects) + (1 - alpha) * self.write_video(video)  # eq. 11
        read, _ = self.attention.over(memory, kept)(nodes)  # eq. 12
        return torch.add(read, nodes, alpha=self.gamma).view_as(v), Filtered(alpha[..., 0], kept)  # eq. 13


class Memory(NamedTuple):
    attend: Reader
    gru: GRUStep
    copy: Mixer | None


class Poet(CaptionModel, static=True):
    """A graph of parts and frames that reads filtered aspects, and a GRU that attends to its nodes."""

    def __init__(
        self,
        sizes: Sizes,
        *,
        layers: Annotated[int, Above(0)] = 2,
        gamma: float = 0.5,
        inference: Literal["sti", "gcn"] = "sti",
        knowledge: bool = True,
        pointer: bool = False,
    ) -> None:
        super().__init__(sizes)
        self.copies = pointer
        width = sizes.width
        inference_layer = SpatialTemporalInference if inference == "sti" else GraphConvolution
        self.graph = VideoGraph(sizes)
        self.aspect = nn.Embedding(sizes.aspects, width, padding_idx=PAD) if knowledge else None
        self.inference = nn.ModuleList(inference_layer(width) for _ in range(layers))
        knowledge_layers = layers if knowledge else 0
        self.knowledge = nn.ModuleList(KnowledgeLeveraging(width, gamma) for _ in range(knowledge_layers))
        self.word = WordEmbedding(sizes)
        self.attention = AdditiveAttention(width)
        self.gru = GRU(width)
        self.out = Linear(width, sizes.words)
        self.dropout = Dropout(sizes.dropout)
        self.pointer = Pointer(sizes) if pointer else None

    def _encode_graph(self, batch: Batch) -> tuple[Tensor, Tensor, list[Filtered]]:
        """Return the nodes [B, N, D] after every layer, which of them are real, and each layer's filtering."""
        v = self.graph(batch)
        node_mask = batch.frame_mask.repeat_interleave(v.size(2), 1)
        aspects = self.aspect(batch.aspects) if self.aspect else None
        filtered = []
        for layer, inference in enumerate(self.inference):
            v = inference(v, batch.frame_mask)
            if aspects is not None:
                v, layer_filtered = self.knowledge[layer](v, node_mask, aspects, batch.aspects != PAD)
                filtered.append(layer_filtered)
        return v.flatten(1, 2), node_mask, filtered

    def encode(self, batch: Batch) -> tuple[Memory, State]:
        nodes, node_mask, _ = self._encode_graph(batch)
        copy = self.pointer.over(batch, self.word(batch.aspect_words)) if self.pointer else None
        memory = Memory(self.attention.over(nodes, node_mask), self.gru.stepper(), copy)
        return memory, (masked_mean(nodes, node_mask),)  # eq. 14

    def embed(self, words: Tensor) -> Tensor:
        return self.gru.project(self.word(words))

    def step(self, memory: Memory, state: State, embedded: Tensor) -> tuple[Tensor, State]:
        (h,) = state
        context, _ = memory.attend(h)  # eq. 15, 16
        h = memory.gru(embedded, context, h)  # eq. 17
        return h, (h,)

    def predict(self, memory: Memory, outputs: Tensor) -> Tensor:
        logits = self.out(self.dropout(outputs))
        return memory.copy(outputs, logits) if memory.copy else logits

    def focus(self, memory: Memory, before: State, after: State) -> Focus:
        _, weights = memory.attend(before[0])
        return Focus(frames=weights.unflatten(-1, (-1, self.sizes.parts + 1)))

    def filtered(self, batch: Batch) -> list[Filtered]:
        _, _, filtered = self._encode_graph(batch)
        return filtered
