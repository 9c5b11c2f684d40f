"""poet-plus: a filter that sees the video, and a decoder that copies aspects and knows which it has said."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from poet.errors import PoetError
from poet.models.baselines.transformer import Attention, Source
from poet.models.interface import Batch, CaptionModel, Filtered, Focus, Sizes, State
from poet.models.kernels.dispatch import Reader
from poet.models.kernels.linear import Linear, linear
from poet.models.kernels.word_loss import word_loss
from poet.models.layers import GRU, AdditiveAttention, Dropout, GRUStep, masked_mean, without_unused_ids
from poet.models.search import block_repeats, delay_ending, discourage_repeated_words
from poet.text.special import PAD, UNK

# What poet-plus reads: a node for each frame, each part and each word of the aspects.

USUAL_LENGTH = 30  # in tokens; only where learning starts
THINNED = 0.2  # the share of training items that lose some aspects, as a seller may list fewer for a new product


class Encoded(NamedTuple):
    nodes: Tensor  # [B, F + parts + C, D]
    mask: Tensor
    gist: Tensor  # [B, 1, D]
    present: Tensor  # [B, C]
    importance: Tensor  # [B, C]: the logit that the description names this word
    log_length: Tensor  # [B]: of the description that is expected

    @property
    def word_nodes(self) -> Tensor:
        return self.nodes[:, -self.present.size(1) :]


class PlusEncoder(nn.Module):
    def __init__(self, sizes: Sizes, video_filter: bool) -> None:
        super().__init__()
        self.video_filter, width = video_filter, sizes.width
        self.frame = Linear(sizes.frame_dim, width)
        self.frame_order = nn.Parameter(0.02 * torch.randn(sizes.frames, width))
        self.part, self.part_type = Linear(sizes.part_dim, width), nn.Parameter(0.5 * torch.randn(sizes.parts, width))
        self.look = Linear(sizes.frame_dim + sizes.parts * sizes.part_dim, width)
        # An unknown word has no vector of its own, so its key and its neighbour say when to copy it.
        self.key, self.previous = nn.Embedding(sizes.aspect_keys, width), Linear(width, width, bias=False)
        self.aspect = nn.Embedding(sizes.aspects, width, padding_idx=PAD)
        self.ask, self.prior, self.named = Linear(width, width), Linear(width, 1), nn.Parameter(torch.randn(width))
        self.length = Linear(2 * width + 1, 1)
        self.dropout = Dropout(sizes.dropout)

    def forward(self, batch: Batch, word_vectors: Tensor) -> Encoded:
        width, present = word_vectors.size(-1), batch.aspect_words != PAD
        if self.training:
            present = present & self._spared(batch.aspect_word_keys)
        mean_parts = masked_mean(batch.parts.flatten(2), batch.frame_mask)
        look = self.look(torch.cat([masked_mean(batch.frames, batch.frame_mask), mean_parts], -1))
        frames = self.frame(batch.frames) + self.frame_order[: batch.frames.size(1)]
        parts = self.part(mean_parts.view_as(batch.parts[:, 0])) + self.part_type

        # Only within an aspect, so that the order of the list makes no difference.
        goes_on = (batch.aspect_word_keys.diff() == 0) & (batch.aspect_word_aspects.diff() == 0)
        before = self.previous(F.pad(word_vectors[:, :-1] * goes_on[..., None], (0, 0, 1, 0)))
        words = (word_vectors + before + self.key(batch.aspect_word_keys) + self.aspect(batch.aspect_word_aspects)) / 2
        # A product, where eq. 9 has a sum: only so can the video change the aspects' order.
        agreement = (self.ask(words) * look).sum(-1) / width**0.5
        importance = (self.prior(words)[..., 0] + self.video_filter * agreement).float()
        words = words + importance.sigmoid()[..., None] * self.named

        nodes = F.layer_norm(torch.cat([frames, parts, words], 1), (width,))
        mask = torch.cat([F.pad(batch.frame_mask, (0, parts.size(1)), value=True), present], 1)
        to_say = (importance.sigmoid() * present).sum(1).log1p()[:, None, None]
        means = (
            masked_mean(nodes[:, : frames.size(1)], batch.frame_mask),
            masked_mean(nodes[:, -words.size(1) :], present),
        )
        clues = torch.cat([*(mean / width**0.5 for mean in means), to_say], -1).detach()  # it only watches
        log_length = self.length(clues).float().flatten() + math.log(USUAL_LENGTH)
        return Encoded(self.dropout(nodes), mask, look + masked_mean(words, present), present, importance, log_length)

    def _spared(self, keys: Tensor) -> Tensor:
        """A thinned item loses anything from none to all of its keys, each with all its values."""
        draws = torch.rand(len(keys), 1 + self.key.num_embeddings, device=keys.device)
        return draws[:, 1:].gather(1, keys) >= 1 - draws[:, :1] / THINNED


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
