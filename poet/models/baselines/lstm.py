"""The LSTM baselines of Poet's paper. "AA" marks a video captioner that was extended to read aspects."""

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

# Bounds on HRNE's chunks. The original's 8 frames would make a short clip one chunk, and leave no hierarchy.
MIN_CHUNK = 2
MAX_CHUNK = 8


class MeanPoolMemory(NamedTuple):
    code: Tensor
    lstm: LSTMStep


class MeanPoolLSTM(CaptionModel, static=True):
    """AA-MPLSTM (after Venugopalan et al., NAACL 2015): every step reads the mean frame and the mean aspect."""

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
        code = self.join(torch.cat([video, aspects], -1))
        return MeanPoolMemory(code, self.lstm.stepper()), (start, start)

    def embed(self, words: Tensor) -> Tensor:
        return self.lstm.project(self.word(words))

    def step(self, memory: MeanPoolMemory, state: State, embedded: Tensor) -> tuple[Tensor, State]:
        h, c = memory.lstm(embedded + memory.code, None, *state)
        return h, (h, c)

    def predict(self, memory: MeanPoolMemory, outputs: Tensor) -> Tensor:
        return self.out(outputs)


class Memory(NamedTuple):
    reminder: Tensor | None  # the codes of the video and the aspects, if every word is to get them
    lower: LSTMStep
    from_lower: StepLinear
    upper: LSTMStep
    attend: Reader | None
    copy: Mixer | None


class Seq2Seq(CaptionModel, static=True):
    """AA-Seq2Seq (after S2VT, Venugopalan et al., ICCV 2015), and with settings AA-SALSTM and PointerNet.

    Two stacked LSTMs both encode and decode. The lower reads frames and then nothing; the upper reads the lower,
    first alone and then with the words. A third reads the aspects, and both codes are the first input.

    The codes are added to every word too. Given only once (`remind: false`, as Poet's paper describes these
    baselines), the aspects fade before the decoder needs them.
    """

    def __init__(self, sizes: Sizes, *, attention: bool = False, pointer: bool = False, remind: bool = True) -> None:
        super().__init__(sizes)
        self.copies = pointer
        self.remind = remind
        width = sizes.width
        self.inputs = FramesAndAspects(sizes)
        self.lower = LSTM(width, width)
        self.aspect_reader = LSTM(width, width)
        self.upper = LSTM(width, width, context_width=2 * width if attention else width)
        self.join = Linear(2 * width, 4 * width, bias=False)  # straight to the upper LSTM's gates
        self.word = WordEmbedding(sizes)
        self.out = word_head(sizes)
        self.attention = AdditiveAttention(width) if attention else None
        self.pointer = Pointer(sizes) if pointer else None

    def sequences(self, batch: Batch) -> tuple[Masked, Masked]:
        """Return what the lower LSTM and the aspect LSTM read."""
        return self.inputs(batch)

    def encode(self, batch: Batch) -> tuple[Memory, State]:
        (frames, frame_mask), aspects = self.sequences(batch)
        encoded, lower_h, lower_c = self.lower.read(frames, frame_mask)

        # The lower's output is known in advance, so it is projected for all steps at once.
        width = self.sizes.width
        lower_weight, step_weight = self.upper.recur.weight.split([width, self.upper.recur.in_features - width], 1)
        from_lower = StepLinear(lower_weight)
        upper_without_context = lstm_stepper(step_weight[:, -width:])
        bias = self.upper.project.bias
        _, video_code, c = read_through(upper_without_context, from_lower(encoded) + bias, frame_mask)

        _, aspect_code, _ = self.aspect_reader.read(*aspects)
        code = self.join(torch.cat([video_code, aspect_code], -1))
        memory = Memory(
            reminder=None,
            lower=self.lower.stepper(),
            from_lower=from_lower,
            upper=lstm_stepper(step_weight),
            attend=self.attention.over(frames + encoded, frame_mask) if self.attention else None,
            copy=self.pointer.over(batch, self.word(batch.aspect_words)) if self.pointer else None,
        )
        _, state = self.step(memory, (lower_h, lower_c, video_code, c), code + bias)
        return memory._replace(reminder=code if self.remind else None), state

    def embed(self, words: Tensor) -> Tensor:
        return self.upper.project(self.word(words))

    def step(self, memory: Memory, state: State, embedded: Tensor) -> tuple[Tensor, State]:
        lower_h, lower_c, h, c = state
        # The lower LSTM reads no word, so an item's captions share it.
        gates, (lower_h, lower_c) = self._run_lower(memory, (lower_h[:, :1], lower_c[:, :1]), steps=1)
        h, c = self._step_upper(memory, embedded + gates, h, c)
        return h, (lower_h.expand_as(h), lower_c.expand_as(h), h, c)

    def unroll(self, memory: Memory, state: State, words: Tensor) -> Tensor:
        lower_h, lower_c, h, c = state
        embedded = self.embed(words)
        lower_gates, _ = self._run_lower(memory, (lower_h, lower_c), steps=words.size(1))
        outputs = []
        for gates in (embedded + lower_gates).split(1, 1):
            h, c = self._step_upper(memory, gates, h, c)
            outputs.append(h)
        return torch.cat(outputs, 1)

    def _run_lower(self, memory: Memory, state: State, steps: int) -> tuple[Tensor, State]:
        """Return what the lower LSTM and the reminder add to the upper's gates, and the lower's last state."""
        outputs = []
        for _ in range(steps):
            state = memory.lower(self.lower.project.bias, None, *state)  # the bias is the projection of no input
            outputs.append(state[0])
        gates = memory.from_lower(torch.cat(outputs, 1))
        if memory.reminder is not None:
            gates = gates + memory.reminder
        return gates, state

    def _step_upper(self, memory: Memory, gates: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        context = memory.attend(h)[0] if memory.attend else None
        return memory.upper(gates, context, h, c)

    def predict(self, memory: Memory, outputs: Tensor) -> Tensor:
        logits = self.out(outputs)
        return memory.copy(outputs, logits) if memory.copy else logits

    def focus(self, memory: Memory, before: State, after: State) -> Focus:
        if not memory.attend:
            return Focus()
        _, _, h, _ = before
        _, weights = memory.attend(h)
        return Focus(frames=weights[..., None])


class HierarchicalSeq2Seq(Seq2Seq, static=True):
    """AA-HRNE (after Pan et al., CVPR 2016): AA-Seq2Seq over chunks, each summed up by an LSTM of its own level."""

    def __init__(self, sizes: Sizes, *, chunk: PositiveInt | Literal["auto"] = "auto", remind: bool = True) -> None:
        super().__init__(sizes, remind=remind)
        self.chunk = min(MAX_CHUNK, max(MIN_CHUNK, sizes.frames // 2)) if chunk == "auto" else chunk
        self.frame_chunks = LSTM(sizes.width, sizes.width)
        self.aspect_chunks = LSTM(sizes.width, sizes.width)

    def sequences(self, batch: Batch) -> tuple[Masked, Masked]:
        frames, aspects = self.inputs(batch)
        return self._encode_chunks(self.frame_chunks, frames), self._encode_chunks(self.aspect_chunks, aspects)

    def _encode_chunks(self, lstm: LSTM, sequence: Masked) -> Masked:
        x, mask = sequence
        length = min(self.chunk, x.size(1))
        padding = -x.size(1) % length
        x = F.pad(x, (0, 0, 0, padding))
        mask = F.pad(mask, (0, padding))
        _, codes, _ = lstm.read(x.reshape(-1, length, x.size(2)), mask.reshape(-1, length))
        return codes.view(len(x), -1, lstm.width), mask[:, ::length]


class RecNet(Seq2Seq, static=True):
    """AA-RecNet (after Wang et al., CVPR 2018): AA-SALSTM, and an LSTM that rebuilds the inputs from its states.

    This is the global reconstructor: its mean output is matched to the mean frame and the mean aspect.
    """

    def __init__(self, sizes: Sizes, *, reconstruction: NonNegativeFloat = 0.2, remind: bool = True) -> None:
        super().__init__(sizes, attention=True, remind=remind)
        self.reconstruction = reconstruction
        self.reconstructor = LSTM(2 * sizes.width, sizes.width)
        self.rebuild_frame = Linear(sizes.width, sizes.frame_dim)
        self.rebuild_aspect = Linear(sizes.width, sizes.width)

    def loss(self, batch: Batch, captions: Tensor, smoothing: float = 0.0) -> Tensor:
        """Return the cross-entropy, and in training also the weighted error of the reconstruction."""
        memory, state = self.encode(batch)
        outputs = self.unroll(memory, state, captions[:, :-1])
        targets = captions[:, 1:]
        loss = word_loss(self.predict(memory, outputs), targets, smoothing, self.sizes.words)
        if not self.training:  # validation compares every model on the words alone
            return loss
        return loss + self.reconstruction * self._reconstruction_error(batch, outputs, targets != PAD)

    def _reconstruction_error(self, batch: Batch, outputs: Tensor, word_mask: Tensor) -> Tensor:
        """Return the squared error, counted once for each word, as the cross-entropy is."""
        summary = masked_mean(outputs, word_mask).expand_as(outputs)
        reconstructed, _, _ = self.reconstructor.read(torch.cat([outputs, summary], -1), word_mask)
        code = masked_mean(reconstructed, word_mask)

        present = batch.aspects != PAD
        frame_error = self.rebuild_frame(code) - masked_mean(batch.frames, batch.frame_mask)
        aspect_error = self.rebuild_aspect(code) - masked_mean(self.inputs.aspect(batch.aspects).detach(), present)
        error = frame_error.square().mean((1, 2)) + aspect_error.square().mean((1, 2)) * present.any(1)
        return (error * word_mask.sum(1)).sum()
