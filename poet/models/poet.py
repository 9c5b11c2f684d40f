"""Poet (Zhang et al., ACM MM 2020). docs/method.md says where it departs from the paper."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn

from poet.models.graph import KnowledgeLeveraging, SpatialTemporalInference, VideoGraph
from poet.models.interface import Batch, CaptionModel, Sizes, State
from poet.models.kernels.dispatch import Reader
from poet.models.layers import AdditiveAttention, WordGRU, masked_mean
from poet.text.special import PAD


class Memory(NamedTuple):
    read_nodes: Reader
    gru: Callable[[Tensor, Tensor, Tensor], Tensor]


class Poet(CaptionModel):
    def __init__(self, sizes: Sizes, *, layers: int = 2, gamma: float = 0.5) -> None:
        super().__init__(sizes)
        width = sizes.width
        self.graph = VideoGraph(sizes)
        self.aspect = nn.Embedding(sizes.aspects, width, padding_idx=PAD)
        self.inference = nn.ModuleList(SpatialTemporalInference(width) for _ in range(layers))
        self.knowledge = nn.ModuleList(KnowledgeLeveraging(width, gamma) for _ in range(layers))
        self.word = nn.Embedding(sizes.words, width, padding_idx=PAD)
        self.attention = AdditiveAttention(width)
        self.gru = WordGRU(width)
        self.out = nn.Linear(width, sizes.words)
        self.dropout = nn.Dropout(sizes.dropout)

    def encode(self, batch: Batch) -> tuple[Memory, State]:
        v = self.graph(batch)
        node_mask = batch.frame_mask.repeat_interleave(v.size(2), 1)
        aspects, present = self.aspect(batch.aspects), batch.aspects != PAD
        for inference, knowledge in zip(self.inference, self.knowledge, strict=True):
            v = knowledge(inference(v, batch.frame_mask), node_mask, aspects, present)
        nodes = v.flatten(1, 2)
        memory = Memory(self.attention.over(nodes, node_mask), self.gru.stepper())
        return memory, (masked_mean(nodes, node_mask),)  # 14

    def embed(self, words: Tensor) -> Tensor:
        return self.gru.project(self.dropout(self.word(words)))

    def step(self, memory: Memory, state: State, embedded: Tensor) -> tuple[Tensor, State]:
        (h,) = state
        context, _ = memory.read_nodes(h)  # 15, 16
        h = memory.gru(embedded, context, h)  # 17
        return h, (h,)

    def predict(self, memory: Memory, outputs: Tensor) -> Tensor:
        return self.out(self.dropout(outputs))
