"""poet-plus: a filter that sees the video, and a decoder that copies aspects and knows which it has said."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from poet.errors import PoetError
from poet.models.interface import Batch, CaptionModel, Filtered, Focus, Sizes, State
from poet.models.kernels.dispatch import Reader
from poet.models.kernels.linear import Linear, linear
from poet.models.kernels.word_loss import word_loss
from poet.models.layers import (
    GRU,
    AdditiveAttention,
    Attention,
    Dropout,
    GRUStep,
    Source,
    masked_mean,
    without_unused_ids,
)
from poet.models.ngram_memory import CAPACITY, Evidence, NgramMemory
from poet.models.restraints import block_repeats, delay_ending, discourage_repeated_words
from poet.text.special import PAD, UNK

HEADS = 4
USUAL_LENGTH = 30  # in tokens; the length prediction starts from it
THINNED_SHARE = 0.2  # of training items, which lose some aspects, as a seller may list fewer for a new product
FRAME_ORDER_STD = 0.02
PART_TYPE_STD = 0.5
EVIDENCE_WEIGHT = 0.25  # of the n-gram memory's scores; with more, the guard finds fewer plausible rewordings
MEMORY_SHARPNESS = 2  # those scores about double the gap between two wordings of the same facts


class Encoded(NamedTuple):
    nodes: Tensor  # [B, F + parts + C, D]
    mask: Tensor  # [B, F + parts + C]
    summary: Tensor  # [B, 1, D]
    present: Tensor  # [B, C]: which aspect words the item has
    importance: Tensor  # [B, C]: the logit that the description names this word
    log_length: Tensor  # [B]: of the description that is expected

    @property
    def word_nodes(self) -> Tensor:
        return self.nodes[:, -self.present.size(1) :]


class PlusEncoder(nn.Module):
    """Builds a node for each frame, each part and each word of the aspects, and predicts which words matter."""

    def __init__(self, sizes: Sizes, video_filter: bool) -> None:
        super().__init__()
        self.video_filter = video_filter
        width = sizes.width
        self.frame = Linear(sizes.frame_dim, width)
        self.frame_order = nn.Parameter(FRAME_ORDER_STD * torch.randn(sizes.frames, width))
        self.part = Linear(sizes.part_dim, width)
        self.part_type = nn.Parameter(PART_TYPE_STD * torch.randn(sizes.parts, width))
        self.look = Linear(sizes.frame_dim + sizes.parts * sizes.part_dim, width)  # the whole video as one vector
        # An unknown word has no vector of its own, so its key and its neighbour say when to copy it.
        self.key = nn.Embedding(sizes.aspect_keys, width)
        self.previous = Linear(width, width, bias=False)
        self.aspect = nn.Embedding(sizes.aspects, width, padding_idx=PAD)
        self.ask = Linear(width, width)  # a word's query to the video
        self.prior = Linear(width, 1)  # a word's importance, whatever the video shows
        self.named = nn.Parameter(torch.randn(width))  # marks a word by its importance
        self.length = Linear(2 * width + 1, 1)
        self.dropout = Dropout(sizes.dropout)

    def forward(self, batch: Batch, word_vectors: Tensor) -> Encoded:
        present = batch.aspect_words != PAD
        if self.training:
            present = present & self._keep_random_keys(batch.aspect_word_keys)

        mean_parts = masked_mean(batch.parts.flatten(2), batch.frame_mask)
        video = self.look(torch.cat([masked_mean(batch.frames, batch.frame_mask), mean_parts], -1))
        frames = self.frame(batch.frames) + self.frame_order[: batch.frames.size(1)]
        parts = self.part(mean_parts.view_as(batch.parts[:, 0])) + self.part_type

        words = self._embed_aspect_words(batch, word_vectors)
        importance = self._importance(words, video)
        words = words + importance.sigmoid()[..., None] * self.named

        nodes = F.layer_norm(torch.cat([frames, parts, words], 1), words.shape[-1:])
        mask = torch.cat([F.pad(batch.frame_mask, (0, parts.size(1)), value=True), present], 1)
        log_length = self._predict_log_length(nodes, batch.frame_mask, present, importance)
        return Encoded(self.dropout(nodes), mask, video + masked_mean(words, present), present, importance, log_length)

    def _keep_random_keys(self, keys: Tensor) -> Tensor:
        """Return which aspect words stay. A thinned item loses any number of keys, each with all its values."""
        draws = torch.rand(len(keys), 1 + self.key.num_embeddings, device=keys.device)
        drop_rate = 1 - draws[:, :1] / THINNED_SHARE  # negative for an item that is not thinned
        return draws[:, 1:].gather(1, keys) >= drop_rate

    def _embed_aspect_words(self, batch: Batch, word_vectors: Tensor) -> Tensor:
        # A word sees the one before only within an aspect, so that the order of the list makes no difference.
        same_aspect = (batch.aspect_word_keys.diff() == 0) & (batch.aspect_word_aspects.diff() == 0)
        previous = self.previous(F.pad(word_vectors[:, :-1] * same_aspect[..., None], (0, 0, 1, 0)))
        return (word_vectors + previous + self.key(batch.aspect_word_keys) + self.aspect(batch.aspect_word_aspects)) / 2

    def _importance(self, words: Tensor, video: Tensor) -> Tensor:
        # A product, where eq. 9 has a sum: only so can the video change the aspects' order.
        agreement = (self.ask(words) * video).sum(-1) / words.size(-1) ** 0.5
        video_weight = 1 if self.video_filter else 0
        return (self.prior(words)[..., 0] + video_weight * agreement).float()

    def _predict_log_length(self, nodes: Tensor, frame_mask: Tensor, present: Tensor, importance: Tensor) -> Tensor:
        scale = nodes.size(-1) ** 0.5
        words_to_say = (importance.sigmoid() * present).sum(1).log1p()[:, None, None]
        mean_frame = masked_mean(nodes[:, : frame_mask.size(1)], frame_mask)
        mean_word = masked_mean(nodes[:, -present.size(1) :], present)
        inputs = torch.cat([mean_frame / scale, mean_word / scale, words_to_say], -1)
        # Detached, so that the length's loss does not shape the encoder.
        return self.length(inputs.detach()).float().flatten() + math.log(USUAL_LENGTH)


class Memory(NamedTuple):
    batch: Batch
    encoded: Encoded
    attend: Reader
    second_source: Source  # the nodes, as the second attention reads them
    unsaid_inputs: Tensor  # [B, C, D]: what each aspect word adds to the decoder's input until it has been said
    gru: GRUStep
    evidence: Evidence | None  # from similar training products


class PoetPlus(CaptionModel, static=True):
    """Poet's successor. The settings switch its pieces off, for the ablation.

    The decoder's state is the GRU's h, and which aspect words [B, K, C] have been said.
    """

    reads_aspect_words = True

    def __init__(
        self,
        sizes: Sizes,
        *,
        video_filter: bool = True,
        copying: bool = True,
        coverage: bool = True,
        restraints: bool = True,
        ngram_memory: bool = True,
    ) -> None:
        super().__init__(sizes)
        width = sizes.width
        if width % HEADS:
            raise PoetError(f"model.width must be a multiple of poet-plus's {HEADS} heads")
        self.copies = copying
        self.coverage = coverage
        self.restraints = restraints
        self.examples_kept = CAPACITY if ngram_memory else 0

        self.words = nn.Parameter(torch.randn(sizes.words, width) / width**0.5)  # for reading and for writing
        self.word_bias = nn.Parameter(torch.zeros(sizes.words))
        self.encoder = PlusEncoder(sizes, video_filter)
        self.start = Linear(width, width)
        self.owe = Linear(width, width)  # what an aspect word adds to the input while it is unsaid
        self.attention = AdditiveAttention(width)
        self.gru = GRU(width)
        self.join = Linear(2 * width, width)
        self.second_look = Attention(width, HEADS)  # attends again, once the last word has been read
        self.point = Linear(width, width)  # the query for copying
        self.said_cost = Linear(width, 1)  # shifts the logit of an aspect word that has been said
        self.dropout = Dropout(sizes.dropout)
        self.ngram_memory = NgramMemory(sizes)

    def fixed_tensors(self) -> list[Tensor]:
        return super().fixed_tensors() + self.ngram_memory.fixed_tensors()

    @property
    def search_score_scale(self) -> float:
        return super().search_score_scale * (1 if self.ngram_memory.is_empty else MEMORY_SHARPNESS)

    def memorise(self, examples: Iterable[tuple[Batch, Tensor]]) -> None:
        self.ngram_memory.store(examples)

    def _word_vectors(self, words: Tensor) -> Tensor:
        known = words.where(words < self.sizes.words, UNK)
        return F.embedding(known, self.words) * self.sizes.width**0.5

    def encode(self, batch: Batch) -> tuple[Memory, State]:
        encoded = self.encoder(batch, self._word_vectors(batch.aspect_words))
        wanted = encoded.importance.sigmoid() * encoded.present
        memory = Memory(
            batch,
            encoded,
            attend=self.attention.over(encoded.nodes, encoded.mask),
            second_source=Source(self.second_look.key_value(encoded.nodes), encoded.mask),
            unsaid_inputs=self.owe(encoded.word_nodes) * wanted[..., None] / 2,
            gru=self.gru.stepper(),
            evidence=None if self.ngram_memory.is_empty else self.ngram_memory.over(batch),
        )
        h = self.start(encoded.summary).float().tanh()
        said = torch.zeros_like(encoded.present)[:, None]
        return memory, (h, said)

    def embed(self, words: Tensor) -> Tensor:
        return words  # what a word brings depends on those before it

    def _inputs(self, memory: Memory, words: Tensor, said: Tensor) -> Tensor:
        return self.gru.project(self.dropout(self._word_vectors(words)) + (~said).float() @ memory.unsaid_inputs)

    def _advance(self, memory: Memory, h: Tensor, inputs: Tensor, said: Tensor) -> tuple[Tensor, Tensor]:
        context, _ = memory.attend(h)
        h = memory.gru(inputs, context, h)
        return torch.cat([h, context, said], -1), h

    def step(self, memory: Memory, state: State, embedded: Tensor) -> tuple[Tensor, State]:
        h, said = state
        said = said | (_says_aspect_word(memory.batch, embedded) & self.coverage)
        output, h = self._advance(memory, h, self._inputs(memory, embedded, said), said)
        return output, (h, said)

    def unroll(self, memory: Memory, state: State, words: Tensor) -> Tensor:
        h, _ = state
        all_said = (_says_aspect_word(memory.batch, words).cumsum(1) > 0) & self.coverage
        all_inputs = self._inputs(memory, words, all_said)
        outputs = []
        for inputs, said in zip(all_inputs.split(1, 1), all_said.split(1, 1), strict=True):
            output, h = self._advance(memory, h, inputs, said)
            outputs.append(output)
        return torch.cat(outputs, 1)

    def predict(self, memory: Memory, outputs: Tensor) -> Tensor:
        width = self.sizes.width
        x = self.join(self.dropout(outputs[..., : 2 * width]))  # h and the context
        said = outputs[..., 2 * width :]
        # Attend again, because the GRU attended before it read the last word.
        x = x + self.dropout(self.second_look(self.second_look.norm(x), memory.second_source))
        x = self.dropout(F.layer_norm(x, (width,)))
        logits = linear(x, self.words, self.word_bias)
        return self._add_copy_scores(memory, x, said, logits) if self.copies else logits

    def _add_copy_scores(self, memory: Memory, x: Tensor, said: Tensor, logits: Tensor) -> Tensor:
        """Extend logits [B, T, V] to [B, T, V + C], and add a score at the id of each aspect word."""
        ids = memory.batch.aspect_words
        scores = self.point(x) @ memory.encoded.word_nodes.mT / self.sizes.width**0.5 + said * self.said_cost(x)
        scores = scores.to(logits.dtype) * memory.encoded.present[:, None]
        logits = F.pad(logits, (0, ids.size(1))).scatter_add(-1, ids[:, None].expand_as(scores), scores)
        return without_unused_ids(logits, ids)

    def loss(self, batch: Batch, captions: Tensor, smoothing: float = 0.0) -> Tensor:
        """Return the cross-entropy, and in training also the errors of the predicted importance and length."""
        memory, state = self.encode(batch)
        logits = self.predict(memory, self.unroll(memory, state, captions[:, :-1]))
        loss = word_loss(logits, captions[:, 1:], smoothing, self.sizes.words)
        if not self.training:  # validation compares every model on the words alone
            return loss

        encoded = memory.encoded
        is_named = _says_aspect_word(batch, captions).any(1).float()
        importance_loss = F.binary_cross_entropy_with_logits(
            encoded.importance, is_named, weight=encoded.present.float(), reduction="sum"
        )
        lengths = (captions != PAD).sum(1) - 1
        length_loss = (encoded.log_length - lengths.log()).abs().sum()
        return loss + importance_loss + length_loss

    def restrain(self, memory: Memory, words: Tensor, scores: Tensor) -> None:
        if memory.evidence:
            scores[..., : self.sizes.words] += EVIDENCE_WEIGHT * memory.evidence(words)
        if self.restraints:
            block_repeats(words, scores)
            discourage_repeated_words(words, scores)
            delay_ending(words, scores, memory.encoded.log_length.exp())
        else:
            super().restrain(memory, words, scores)

    def focus(self, memory: Memory, before: State, after: State) -> Focus:
        batch = memory.batch
        mask = batch.frame_mask
        _, weights = memory.attend(before[0])
        frames, parts, words = weights.split([mask.size(1), self.sizes.parts, batch.aspect_words.size(1)], -1)
        frame_shares = mask / mask.sum(1, keepdim=True)  # a part's node is a mean over the frames
        parts = parts[:, :, None] * frame_shares[:, None, :, None]
        return Focus(frames=torch.cat([parts, frames[..., None]], -1), aspects=words.float() @ _membership(batch).mT)

    def filtered(self, batch: Batch) -> list[Filtered]:
        importance = self.encoder(batch, self._word_vectors(batch.aspect_words)).importance.sigmoid()
        scores = (_membership(batch) * importance[:, None]).amax(-1)  # an aspect counts as its likeliest word
        return [Filtered(scores, batch.aspects != PAD)]  # the scores only weigh: the decoder reads every aspect


def _says_aspect_word(batch: Batch, words: Tensor) -> Tensor:
    """Return which aspect words [B, K, C] each of words [B, K] says."""
    return (words[..., None, None] == batch.aspect_word_forms[:, None]).any(-1)


def _membership(batch: Batch) -> Tensor:
    """Return a matrix [B, A, C] that is 1 where a word is part of a known aspect."""
    ids = batch.aspects[..., None]
    return ((ids == batch.aspect_word_aspects[:, None]) & (ids != PAD)).float()
