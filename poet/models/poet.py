"""Poet (Zhang et al., ACM MM 2020), with its ablations as settings. docs/method.md lists the departures."""

from typing import Annotated, Literal, NamedTuple

import torch
from torch import Tensor, nn

from poet.models.interface import Above, Batch, CaptionModel, Filtered, Focus, Sizes, State
from poet.models.kernels.dispatch import Reader, neighbour_max
from poet.models.kernels.linear import Linear, linear
from poet.models.layers import GRU, AdditiveAttention, Dropout, GRUStep, Mixer, Pointer, WordEmbedding, masked_mean
from poet.text.special import PAD

# The layers of Poet's encoder, on nodes [B, frames, parts + 1, D].


def _table(*shape: int) -> nn.Parameter:
    return nn.Parameter(0.02 * torch.randn(*shape))


class VideoGraph(nn.Module):
    """Eq. 1-3: a node for each part and each frame, marked with its order and type."""

    def __init__(self, s: Sizes) -> None:
        super().__init__()
        self.part_order, self.part_type = _table(s.frames, 1, s.part_dim), _table(s.parts, s.part_dim)
        self.frame_order, self.frame_type = _table(s.frames, s.frame_dim), _table(s.frame_dim)
        self.project_part, self.project_frame = (Linear(s.part_dim, s.width), Linear(s.frame_dim, s.width))

    def forward(self, batch: Batch) -> Tensor:
        count = batch.frames.size(1)
        parts = self.project_part(batch.parts + (self.part_order[:count] + self.part_type))
        frames = self.project_frame(batch.frames + (self.frame_order[:count] + self.frame_type))
        return torch.cat([parts, frames[:, :, None]], 2)


class SpatialTemporalInference(nn.Module):
    """Eq. 4-7. A node's neighbours are the rest of its frame, and its own type in other frames."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.edge_root, self.edge_neighbour = Linear(width, 1), Linear(width, 1, bias=False)
        self.neighbour, self.root = Linear(width, width), Linear(width, width)
        self.gate_neighbour, self.gate_root = Linear(width, width), Linear(width, width)

    def forward(self, v: Tensor, frame_mask: Tensor) -> Tensor:
        edges = linear(v, torch.cat([self.edge_root.weight, self.edge_neighbour.weight]))  # 4
        strongest = neighbour_max(v, edges[..., 0] + self.edge_root.bias, edges[..., 1], frame_mask)  # 5
        both = torch.cat([strongest, v], -1)
        mixed = _joint(both, self.neighbour, self.root)  # 6
        return torch.addcmul(v, _joint(both, self.gate_neighbour, self.gate_root).sigmoid_(), mixed)  # 7


def _joint(both: Tensor, first: nn.Linear, second: nn.Linear) -> Tensor:
    """first(a) + second(b) for both = [a, b], as one matrix product."""
    return linear(both, torch.cat([first.weight, second.weight], 1), first.bias + second.bias)


class GraphConvolution(nn.Module):
    """Kipf and Welling's layer on the same graph. All degrees are equal, so its normalisation is a mean."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = Linear(width, width)

    def forward(self, v: Tensor, frame_mask: Tensor) -> Tensor:
        real = frame_mask[:, :, None, None]
        total = v.sum(2, keepdim=True) + (v * real).sum(1, keepdim=True) - v
        return self.linear(total / (v.size(2) + real.sum(1, keepdim=True) - 1)).relu()


class KnowledgeLeveraging(nn.Module):
    """Eq. 8-13. Padding is no aspect. The best aspect always passes; with none, nothing is read."""

    def __init__(self, width: int, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma
        self.importance = Linear(2 * width, 1)
        self.write_aspect, self.write_video = Linear(width, width), Linear(width, width)
        self.attention = AdditiveAttention(width)

    def filter(self, video: Tensor, aspects: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """Each aspect's importance [B, A, 1], and which are kept."""
        with torch.autocast(video.device.type, enabled=False):  # rounding would flip the kept set
            alpha = torch.sigmoid(self.importance(torch.cat([aspects, video.expand_as(aspects)], -1)))  # 9
            share = alpha[..., 0].masked_fill(~present, torch.finfo(alpha.dtype).min).softmax(-1)
            above = share > 1 / present.sum(-1, keepdim=True).clamp(min=1)  # 10
            return alpha, (above | (share == share.amax(-1, keepdim=True))) & present

    def forward(self, v: Tensor, node_mask: Tensor, aspects: Tensor, present: Tensor) -> tuple[Tensor, Filtered]:
        nodes = v.flatten(1, 2)
        video = masked_mean(nodes, node_mask)  # 8
        alpha, kept = self.filter(video, aspects, present)
        memory = alpha * self.write_aspect(aspects) + (1 - alpha) * self.write_video(video)  # 11
        read, _ = self.attention.over(memory, kept)(nodes)  # 12
        return torch.add(read, nodes, alpha=self.gamma).view_as(v), Filtered(alpha[..., 0], kept)  # 13


class Memory(NamedTuple):
    read_nodes: Reader
    gru: GRUStep
    copy: Mixer | None


class Poet(CaptionModel):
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
        width, layer = sizes.width, SpatialTemporalInference if inference == "sti" else GraphConvolution
        self.graph = VideoGraph(sizes)
        self.aspect = nn.Embedding(sizes.aspects, width, padding_idx=PAD) if knowledge else None
        self.inference = nn.ModuleList(layer(width) for _ in range(layers))
        self.knowledge = nn.ModuleList(KnowledgeLeveraging(width, gamma) for _ in range(layers * knowledge))
        self.word = WordEmbedding(sizes)
        self.attention = AdditiveAttention(width)
        self.gru = GRU(width)
        self.out = Linear(width, sizes.words)
        self.dropout = Dropout(sizes.dropout)
        self.pointer, self.copies = Pointer(sizes) if pointer else None, pointer

    def _reason(self, batch: Batch) -> tuple[Tensor, Tensor, list[Filtered]]:
        v, filtered = self.graph(batch), []
        node_mask = batch.frame_mask.repeat_interleave(v.size(2), 1)
        aspects = self.aspect(batch.aspects) if self.aspect else None
        for layer, inference in enumerate(self.inference):
            v = inference(v, batch.frame_mask)
            if aspects is not None:
                v, verdict = self.knowledge[layer](v, node_mask, aspects, batch.aspects != PAD)
                filtered.append(verdict)
        return v.flatten(1, 2), node_mask, filtered

    def encode(self, batch: Batch) -> tuple[Memory, State]:
        nodes, node_mask, _ = self._reason(batch)
        copy = self.pointer.over(batch, self.word(batch.aspect_words)) if self.pointer else None
        memory = Memory(self.attention.over(nodes, node_mask), self.gru.stepper(), copy)
        return memory, (masked_mean(nodes, node_mask),)  # 14

    def embed(self, words: Tensor) -> Tensor:
        return self.gru.project(self.word(words))

    def step(self, memory: Memory, state: State, embedded: Tensor) -> tuple[Tensor, State]:
        (h,) = state
        context, _ = memory.read_nodes(h)  # 15, 16
        h = memory.gru(embedded, context, h)  # 17
        return h, (h,)

    def predict(self, memory: Memory, outputs: Tensor) -> Tensor:
        logits = self.out(self.dropout(outputs))
        return memory.copy(outputs, logits) if memory.copy else logits

    def focus(self, memory: Memory, before: State, after: State) -> Focus:
        return Focus(frames=memory.read_nodes(before[0])[1].unflatten(-1, (-1, self.sizes.parts + 1)))

    def filtered(self, batch: Batch) -> list[Filtered]:
        return self._reason(batch)[2]
