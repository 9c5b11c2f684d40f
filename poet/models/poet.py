"""Poet (Zhang et al., ACM MM 2020), with its ablations as settings. docs/method.md lists the departures."""

from typing import Annotated, Literal, NamedTuple

from torch import Tensor, nn

from poet.models.graph import GraphConvolution, KnowledgeLeveraging, SpatialTemporalInference, VideoGraph
from poet.models.interface import Above, Batch, CaptionModel, Filtered, Focus, Sizes, State
from poet.models.kernels.dispatch import Reader
from poet.models.kernels.dropout import Dropout
from poet.models.kernels.products import Linear
from poet.models.layers import AdditiveAttention, WordEmbedding, masked_mean
from poet.models.pointer import Mixer, Pointer
from poet.models.recurrent import GRU, GRUStep
from poet.text.special import PAD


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
