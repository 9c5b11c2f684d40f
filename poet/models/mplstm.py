"""AA-MPLSTM (after Venugopalan et al., NAACL 2015): the mean frame and the mean aspect, at every step."""

from typing import NamedTuple

import torch
from torch import Tensor

from poet.models.interface import Batch, CaptionModel, Sizes, State
from poet.models.kernels.products import Linear
from poet.models.layers import FramesAndAspects, WordEmbedding, masked_mean, word_head
from poet.models.recurrent import LSTM, LSTMStep


class Memory(NamedTuple):
    code: Tensor
    lstm: LSTMStep


class MeanPoolLSTM(CaptionModel):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.inputs = FramesAndAspects(sizes)
        self.join = Linear(2 * sizes.width, 4 * sizes.width, bias=False)  # straight to the gates
        self.word = WordEmbedding(sizes)
        self.lstm = LSTM(sizes.width, sizes.width)
        self.out = word_head(sizes)

    def encode(self, batch: Batch) -> tuple[Memory, State]:
        video, aspects = (masked_mean(*sequence) for sequence in self.inputs(batch))
        start = torch.zeros_like(video)
        return Memory(self.join(torch.cat([video, aspects], -1)), self.lstm.stepper()), (start, start)

    def embed(self, words: Tensor) -> Tensor:
        return self.lstm.project(self.word(words))

    def step(self, memory: Memory, state: State, embedded: Tensor) -> tuple[Tensor, State]:
        h, c = memory.lstm(embedded + memory.code, None, *state)
        return h, (h, c)

    def predict(self, memory: Memory, outputs: Tensor) -> Tensor:
        return self.out(outputs)
