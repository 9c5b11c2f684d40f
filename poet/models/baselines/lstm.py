"""The paper's LSTM baselines."""

from typing import Literal, NamedTuple

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from poet.models.interface import Batch, CaptionModel, Focus, Sizes, State
from poet.models.kernels.dispatch import Reader
from poet.models.kernels.linear import Linear, StepLinear
from poet.models.kernels.word_loss import word_loss
from poet.models.layers import (
    LSTM,
    AdditiveAttention,
    FramesAndAspects,
    LSTMStep,
    Masked,
    Mixer,
    Pointer,
    WordEmbedding,
    lstm_stepper,
    masked_mean,
    read_through,
    word_head,
)
from poet.text.special import PAD

# AA-MPLSTM (after Venugopalan et al., NAACL 2015): the mean frame and the mean aspect, at every step.


class MeanPoolMemory(NamedTuple):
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

    def encode(self, batch: Batch) -> tuple[MeanPoolMemory, State]:
        video, aspects = (masked_mean(*sequence) for sequence in self.inputs(batch))
        start = torch.zeros_like(video)
        return MeanPoolMemory(self.join(torch.cat([video, aspects], -1)), self.lstm.stepper()), (start, start)

    def embed(self, words: Tensor) -> Tensor:
        return self.lstm.project(self.word(words))

    def step(self, memory: MeanPoolMemory, state: State, embedded: Tensor) -> tuple[Tensor, State]:
        h, c = memory.lstm(embedded + memory.code, None, *state)
        return h, (h, c)

    def predict(self, memory: MeanPoolMemory, outputs: Tensor) -> Tensor:
        return self.out(outputs)


# AA-Seq2Seq (after S2VT, Venugopalan et al., ICCV 2015), and with settings AA-SALSTM and PointerNet.
#
# Two stacked LSTMs serve both phases. The lower reads frames and then nothing; the upper reads the lower,
# first alone and then with the words. A third reads the aspects, and both codes are the first input.
#
# The codes are added to every word too. Given only once (`remind: false`, as Poet's paper describes these baselines),
# the aspects fade before the decoder needs them.


class Memory(NamedTuple):
    reminder: Tensor | None
    lower: LSTMStep
    from_lower: StepLinear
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
        self.join = Linear(2 * width, 4 * width, bias=False)  # straight to the upper LSTM's gates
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
        # The lower's output is known in advance, so it is projected for all steps at once.
        width = self.sizes.width
        below, own = self.upper.recur.weight.split([width, self.upper.recur.in_features - width], 1)
        from_lower = StepLinear(below)
        _, video_code, c = read_through(
            lstm_stepper(own[:, -width:]), from_lower(seen) + self.upper.project.bias, frame_mask
        )
        _, aspect_code, _ = self.aspect_reader.read(*aspects)
        code = self.join(torch.cat([video_code, aspect_code], -1))
        memory = Memory(
            None,
            self.lower.stepper(),
            from_lower,
            lstm_stepper(own),
            self.attention.over(frames + seen, frame_mask) if self.attention else None,
            self.pointer.over(batch, self.word(batch.aspect_words)) if self.pointer else None,
        )
        _, state = self.step(memory, (*lower, video_code, c), code + self.upper.project.bias)
        return memory._replace(reminder=code if self.remind else None), state

    def embed(self, words: Tensor) -> Tensor:
        return self.upper.project(self.word(words))

    def step(self, memory: Memory, state: State, embedded: Tensor) -> tuple[Tensor, State]:
        lower_h, lower_c, h, c = state
        gates, lower = self._lower(
            memory, (lower_h[:, :1], lower_c[:, :1]), 1
        )  # it reads no word, so captions share it
        h, c = self._upper(memory, embedded + gates, h, c)
        return h, (*(part.expand_as(h) for part in lower), h, c)

    def unroll(self, memory: Memory, state: State, words: Tensor) -> Tensor:
        (h, c), outputs = state[2:], []
        for gates in (self.embed(words) + self._lower(memory, state[:2], words.size(1))[0]).split(1, 1):
            h, c = self._upper(memory, gates, h, c)
            outputs.append(h)
        return torch.cat(outputs, 1)

    def _lower(self, memory: Memory, state: State, steps: int) -> tuple[Tensor, State]:
        """What it and the reminder add to the upper's gates."""
        outputs = []
        for _ in range(steps):
            state = memory.lower(self.lower.project.bias, None, *state)  # the projection of nothing
            outputs.append(state[0])
        gates = memory.from_lower(torch.cat(outputs, 1))
        return gates if memory.reminder is None else gates + memory.reminder, state

    def _upper(self, memory: Memory, gates: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        return memory.upper(gates, memory.read_frames(h)[0] if memory.read_frames else None, h, c)

    def predict(self, memory: Memory, outputs: Tensor) -> Tensor:
        return memory.copy(outputs, self.out(outputs)) if memory.copy else self.out(outputs)

    def focus(self, memory: Memory, before: State, after: State) -> Focus:
        return Focus(frames=memory.read_frames(before[2])[1][..., None]) if memory.read_frames else Focus()


# AA-HRNE (after Pan et al., CVPR 2016): AA-Seq2Seq over chunks, each summed up by an LSTM of its own level.


class HierarchicalSeq2Seq(Seq2Seq):
    def __init__(self, sizes: Sizes, *, chunk: PositiveInt | Literal["auto"] = "auto", remind: bool = True) -> None:
        super().__init__(sizes, remind=remind)
        # The original's 8 would make a short clip one chunk, and leave no hierarchy.
        self.chunk = min(8, max(2, sizes.frames // 2)) if chunk == "auto" else chunk
        self.frame_chunks, self.aspect_chunks = LSTM(sizes.width, sizes.width), LSTM(sizes.width, sizes.width)

    def sequences(self, batch: Batch) -> tuple[Masked, Masked]:
        frames, aspects = self.inputs(batch)
        return self._chunked(self.frame_chunks, frames), self._chunked(self.aspect_chunks, aspects)

    def _chunked(self, lstm: LSTM, sequence: Masked) -> Masked:
        x, mask = sequence
        length = min(self.chunk, x.size(1))
        spare = -x.size(1) % length
        x, mask = F.pad(x, (0, 0, 0, spare)), F.pad(mask, (0, spare))
        _, codes, _ = lstm.read(x.reshape(-1, length, x.size(2)), mask.reshape(-1, length))
        return codes.view(len(x), -1, lstm.width), mask[:, ::length]


# AA-RecNet (after Wang et al., CVPR 2018): AA-SALSTM, and an LSTM that rebuilds the inputs from its states.
#
# This is the global reconstructor: its mean output is matched to the mean frame and the mean aspect.


class RecNet(Seq2Seq):
    def __init__(self, sizes: Sizes, *, reconstruction: NonNegativeFloat = 0.2, remind: bool = True) -> None:
        super().__init__(sizes, attention=True, remind=remind)
        self.reconstruction = reconstruction
        self.reconstructor = LSTM(2 * sizes.width, sizes.width)
        self.rebuild_frame = Linear(sizes.width, sizes.frame_dim)
        self.rebuild_aspect = Linear(sizes.width, sizes.width)

    def loss(self, batch: Batch, captions: Tensor, smoothing: float = 0.0) -> Tensor:
        memory, state = self.encode(batch)
        outputs, targets = self.unroll(memory, state, captions[:, :-1]), captions[:, 1:]
        loss = word_loss(self.predict(memory, outputs), targets, smoothing, self.sizes.words)
        if not self.training:  # validation compares every model on the words alone
            return loss
        real, present = targets != PAD, batch.aspects != PAD
        summary = masked_mean(outputs, real).expand_as(outputs)
        code = masked_mean(self.reconstructor.read(torch.cat([outputs, summary], -1), real)[0], real)
        frame_error = self.rebuild_frame(code) - masked_mean(batch.frames, batch.frame_mask)
        aspect_error = self.rebuild_aspect(code) - masked_mean(self.inputs.aspect(batch.aspects).detach(), present)
        error = frame_error.square().mean((1, 2)) + aspect_error.square().mean((1, 2)) * present.any(1)
        return loss + self.reconstruction * (error * real.sum(1)).sum()
