"""poet-plus: a filter that sees the video, and a decoder that copies aspects and knows which it has said."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from poet.errors import PoetError
from poet.models.interface import Batch, CaptionModel, Filtered, Focus, Sizes, State
from poet.models.kernels.dispatch import Reader
from poet.models.kernels.dropout import Dropout
from poet.models.kernels.products import Linear, linear
from poet.models.kernels.word_loss import word_loss
from poet.models.layers import AdditiveAttention
from poet.models.plus_encoder import Encoded, PlusEncoder
from poet.models.pointer import without_unused_ids
from poet.models.recurrent import GRU, GRUStep
from poet.models.restraints import block_repeats, delay_ending, discourage_repeated_words
from poet.models.transformer import Attention, Source
from poet.text.special import PAD, UNK

HEADS = 4


class Memory(NamedTuple):
    batch: Batch
    encoded: Encoded
    read: Reader
    reread: Source
    owed: Tensor  # [B, C, D]: what each aspect word adds to the decoder's input until it has been said
    gru: GRUStep


class PoetPlus(CaptionModel):
    """The settings switch its pieces off, for the ablation."""

    reads_aspect_words = True

    def __init__(
        self,
        sizes: Sizes,
        *,
        video_filter: bool = True,
        copying: bool = True,
        coverage: bool = True,
        restraints: bool = True,
    ) -> None:
        super().__init__(sizes)
        if (width := sizes.width) % HEADS:
            raise PoetError(f"model.width must be a multiple of poet-plus's {HEADS} heads")
        self.copies, self.coverage, self.restraints = copying, coverage, restraints
        self.words = nn.Parameter(torch.randn(sizes.words, width) / width**0.5)  # for reading and for writing
        self.word_bias = nn.Parameter(torch.zeros(sizes.words))
        self.encoder = PlusEncoder(sizes, video_filter)
        self.start, self.owe = Linear(width, width), Linear(width, width)
        self.attention, self.gru = AdditiveAttention(width), GRU(width)
        self.join, self.second_look = Linear(2 * width, width), Attention(width, HEADS)
        self.point, self.said_cost = Linear(width, width), Linear(width, 1)
        self.dropout = Dropout(sizes.dropout)

    def _vectors(self, words: Tensor) -> Tensor:
        return F.embedding(words.where(words < self.sizes.words, UNK), self.words) * self.sizes.width**0.5

    def encode(self, batch: Batch) -> tuple[Memory, State]:
        encoded = self.encoder(batch, self._vectors(batch.aspect_words))
        wanted = encoded.importance.sigmoid() * encoded.present
        memory = Memory(
            batch,
            encoded,
            self.attention.over(encoded.nodes, encoded.mask),
            Source(self.second_look.key_value(encoded.nodes), encoded.mask),
            self.owe(encoded.word_nodes) * wanted[..., None] / 2,
            self.gru.stepper(),
        )
        return memory, (self.start(encoded.gist).float().tanh(), torch.zeros_like(encoded.present)[:, None])

    def embed(self, words: Tensor) -> Tensor:
        return words  # what a word brings depends on those before it

    def _inputs(self, memory: Memory, words: Tensor, said: Tensor) -> Tensor:
        return self.gru.project(self.dropout(self._vectors(words)) + (~said).float() @ memory.owed)

    def _advance(self, memory: Memory, h: Tensor, inputs: Tensor, said: Tensor) -> tuple[Tensor, Tensor]:
        context, _ = memory.read(h)
        h = memory.gru(inputs, context, h)
        return torch.cat([h, context, said], -1), h

    def step(self, memory: Memory, state: State, embedded: Tensor) -> tuple[Tensor, State]:
        said = state[1] | (_saying(memory.batch, embedded) & self.coverage)
        output, h = self._advance(memory, state[0], self._inputs(memory, embedded, said), said)
        return output, (h, said)

    def unroll(self, memory: Memory, state: State, words: Tensor) -> Tensor:
        h, outputs, said = state[0], [], (_saying(memory.batch, words).cumsum(1) > 0) & self.coverage
        for now in zip(self._inputs(memory, words, said).split(1, 1), said.split(1, 1), strict=True):
            output, h = self._advance(memory, h, *now)
            outputs.append(output)
        return torch.cat(outputs, 1)

    def predict(self, memory: Memory, outputs: Tensor) -> Tensor:
        width, encoded, ids = self.sizes.width, memory.encoded, memory.batch.aspect_words
        x, said = self.join(self.dropout(outputs[..., : 2 * width])), outputs[..., 2 * width :]
        # The GRU attended before it read the last word.
        x = x + self.dropout(self.second_look(self.second_look.norm(x), memory.reread))
        x = self.dropout(F.layer_norm(x, (width,)))
        logits = linear(x, self.words, self.word_bias)
        if not self.copies:
            return logits
        bonus = self.point(x) @ encoded.word_nodes.mT / width**0.5 + said * self.said_cost(x)
        bonus = bonus.to(logits.dtype) * encoded.present[:, None]
        logits = F.pad(logits, (0, ids.size(1))).scatter_add(-1, ids[:, None].expand_as(bonus), bonus)
        return without_unused_ids(logits, ids)

    def loss(self, batch: Batch, captions: Tensor, smoothing: float = 0.0) -> Tensor:
        memory, state = self.encode(batch)
        logits = self.predict(memory, self.unroll(memory, state, captions[:, :-1]))
        loss = word_loss(logits, captions[:, 1:], smoothing, self.sizes.words)
        if not self.training:  # validation compares every model on the words alone
            return loss
        encoded, named = memory.encoded, _saying(batch, captions).any(1).float()
        naming = F.binary_cross_entropy_with_logits(encoded.importance, named, encoded.present.float(), reduction="sum")
        return loss + naming + (encoded.log_length - ((captions != PAD).sum(1) - 1).log()).abs().sum()

    def restrain(self, memory: Memory, words: Tensor, scores: Tensor) -> None:
        if self.restraints:
            block_repeats(words, scores)
            discourage_repeated_words(words, scores)
            delay_ending(words, scores, memory.encoded.log_length.exp())

    def focus(self, memory: Memory, before: State, after: State) -> Focus:
        mask, ids = memory.batch.frame_mask, memory.batch.aspect_words
        frames, parts, words = memory.read(before[0])[1].split([mask.size(1), self.sizes.parts, ids.size(1)], -1)
        parts = parts[:, :, None] * (mask / mask.sum(1, keepdim=True))[:, None, :, None]  # each is a mean over frames
        return Focus(torch.cat([parts, frames[..., None]], -1), words.float() @ _membership(memory.batch).mT)

    def filtered(self, batch: Batch) -> list[Filtered]:
        importance = self.encoder(batch, self._vectors(batch.aspect_words)).importance.sigmoid()
        scores = (_membership(batch) * importance[:, None]).amax(-1)  # an aspect counts as its likeliest word
        return [Filtered(scores, scores > 0.5)]


def _saying(batch: Batch, words: Tensor) -> Tensor:
    """Which aspect words [B, K, C] each of words [B, K] says."""
    return (words[..., None, None] == batch.aspect_word_forms[:, None]).any(-1)


def _membership(batch: Batch) -> Tensor:
    """[B, A, C]: 1 where a word is part of a known aspect."""
    ids = batch.aspects[..., None]
    return ((ids == batch.aspect_word_aspects[:, None]) & (ids != PAD)).float()
