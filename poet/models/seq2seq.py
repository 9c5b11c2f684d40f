"""AA-Seq2Seq (after S2VT, Venugopalan et al., ICCV 2015), and with settings AA-SALSTM and PointerNet.

Two stacked LSTMs serve both phases. The lower reads frames and then nothing; the upper reads the lower,
first alone and then with the words. A third reads the aspects, and both codes are the first input.

The codes are added to every word too. Given only once (`remind: false`, as Poet's paper describes these baselines),
the aspects fade before the decoder needs them.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from poet.models.interface import Batch, CaptionModel, Focus, Sizes, State
from poet.models.kernels.dispatch import Reader
from poet.models.layers import AdditiveAttention, FramesAndAspects, Masked, WordEmbedding, word_head
from poet.models.pointer import Mixer, Pointer
from poet.models.recurrent import LSTM, LSTMStep


class Memory(NamedTuple):
    reminder: Tensor | None
    lower: LSTMStep
    upper: LSTMStep
    read_frames: Reader | None
    copy: Mixer | None


class Seq2Seq(CaptionModel):
    def __init__(self, sizes: Sizes, *, attention: bool = False, pointer: bool = False, remind: bool = True) -> None:
        super().__init__(sizes)
        width, self.remind = sizes.width, remind
        self.inputs = FramesAndAspects(sizes)
        self.lower, self.aspect_reader = LSTM(width, width), LSTM(width, width)
        self.upper = LSTM(width, width, context_width=width * (1 + attention))
        self.join = nn.Linear(2 * width, 4 * width, bias=False)  # straight to the upper LSTM's gates
        self.word = WordEmbedding(sizes)
        self.out = word_head(sizes)
        self.attention = AdditiveAttention(width) if attention else None
        self.pointer, self.copies = Pointer(sizes) if pointer else None, pointer

    def sequences(self, batch: Batch) -> tuple[Masked, Masked]:
        """What the lower LSTM and the aspect LSTM read."""
        return self.inputs(batch)

    def encode(self, batch: Batch) -> tuple[Memory, State]:
        (frames, frame_mask), aspects = self.sequences(batch)
        seen, *lower = self.lower.read(frames, frame_mask)
        nothing = torch.zeros_like(seen)
        _, video_code, c = self.upper.read(
            nothing, frame_mask, torch.cat([seen, nothing], -1) if self.attention else seen
        )
        _, aspect_code, _ = self.aspect_reader.read(*aspects)
        code = self.join(torch.cat([video_code, aspect_code], -1))
        memory = Memory(
            None,
            self.lower.stepper(),
            self.upper.stepper(),
            self.attention.over(frames + seen, frame_mask) if self.attention else None,
            self.pointer.over(batch, self.word(batch.aspect_words)) if self.pointer else None,
        )
        _, state = self.step(memory, (*lower, video_code, c), code + self.upper.project.bias)
        return memory._replace(reminder=code if self.remind else None), state

    def embed(self, words: Tensor) -> Tensor:
        return self.upper.project(self.word(words))

    def step(self, memory: Memory, state: State, embedded: Tensor) -> tuple[Tensor, State]:
        lower_h, lower_c, h, c = state
        lower_h, lower_c = memory.lower(self.lower.project.bias, None, lower_h, lower_c)  # the projection of nothing
        context = torch.cat([lower_h, memory.read_frames(h)[0]], -1) if memory.read_frames else lower_h
        h, c = memory.upper(embedded if memory.reminder is None else embedded + memory.reminder, context, h, c)
        return h, (lower_h, lower_c, h, c)

    def predict(self, memory: Memory, outputs: Tensor) -> Tensor:
        return memory.copy(outputs, self.out(outputs)) if memory.copy else self.out(outputs)

    def focus(self, memory: Memory, before: State, after: State) -> Focus:
        return Focus(frames=memory.read_frames(before[2])[1][..., None]) if memory.read_frames else Focus()
