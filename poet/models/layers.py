"""Layers that several models share.

A method named `over` or `stepper` prepares a layer for one pass over a batch, and returns a function for its steps.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from poet.models.interface import Batch, Sizes
from poet.models.kernels.dispatch import Reader, attention_reader, gru_cell
from poet.models.kernels.linear import Linear, StepLinear, linear
from poet.text.special import PAD, UNK

Masked = tuple[Tensor, Tensor]  # vectors [B, N, D], and which of them are real [B, N]
GRUStep = Callable[[Tensor, Tensor, Tensor], Tensor]  # (projected words, context, h) -> h
LSTMStep = Callable[
    [Tensor, Tensor | None, Tensor, Tensor], tuple[Tensor, Tensor]
]  # (projected, context, h, c) -> h, c
Mixer = Callable[[Tensor, Tensor], Tensor]  # (decoder outputs, logits [B, T, V]) -> log-probabilities [B, T, V + C]

_INT16 = torch.iinfo(torch.int16)
_MIN_PROBABILITY = 1e-20  # keeps a logarithm finite


def dropout(x: Tensor, share: float, training: bool = True) -> Tensor:
    """Zero a share of the elements, and scale up the rest.

    On a CPU, torch's own draws can outweigh the matrix products, so one 64-bit number decides for four elements.
    """
    if not (training and share and x.is_cpu):
        return F.dropout(x, share, training)
    random_int64 = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    draws = random_int64.view(torch.int16)[: x.numel()].view(x.shape)
    threshold = min(_INT16.min + round(share * 2**_INT16.bits), _INT16.max)
    return x * (draws >= threshold).to(x.dtype).div_(1 - share)


class Dropout(nn.Dropout):
    """`nn.Dropout` with the faster draws of `dropout`."""

    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p, self.training)


def masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """Return the float32 mean [B, 1, D] of x [B, N, D] where mask [B, N] holds, or zeros where it never does."""
    total = (x * mask[..., None]).sum(1, keepdim=True, dtype=torch.float32)
    return total / mask.sum(1).clamp(min=1)[:, None, None]


def unit_mean_frame(batch: Batch) -> Tensor:
    """Return each item's mean frame [B, frame_dim] at unit length, by which products are compared."""
    return F.normalize(masked_mean(batch.frames, batch.frame_mask)[:, 0], dim=-1)


class AdditiveAttention(nn.Module):
    """Attention that scores by w . tanh(W [value, query] + b), as in eq. 12 and 15."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.key = Linear(width, width)
        self.query = Linear(width, width, bias=False)
        self.score = Linear(width, 1, bias=False)

    def over(self, values: Tensor, mask: Tensor) -> Reader:
        """Return a function from queries [B, Q, D] to contexts [B, Q, D] and weights [B, Q, K]."""
        read = attention_reader(self.key(values), values, self.score.weight[0], mask)
        project = StepLinear(self.query.weight)
        return lambda queries: read(project(queries))


class Source(NamedTuple):
    """A sequence that `Attention` reads, after that layer's `key_value` projection."""

    keys_values: Tensor  # [B, N, 2D]
    mask: Tensor | None  # [B, N]


class Attention(nn.Module):
    """Multi-head attention. The caller applies `norm` to the queries, and `key_value` to the source."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query = Linear(width, width)
        self.key_value = Linear(width, 2 * width)
        self.out = Linear(width, width)

    def forward(self, normed: Tensor, source: Source, causal: bool = False) -> Tensor:
        queries = self.query(normed).unflatten(-1, (self.heads, -1)).transpose(1, 2)
        keys, values = source.keys_values.unflatten(-1, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mask = None if source.mask is None else source.mask[:, None, None]
        # For sequences this short, the fused attention's backward pass is several times slower on a CPU.
        attend = _plain_attention if queries.is_cpu and queries.requires_grad else F.scaled_dot_product_attention
        contexts = attend(queries, keys, values, mask, is_causal=causal)
        return self.out(contexts.transpose(1, 2).flatten(2))


def _plain_attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, *, is_causal: bool) -> Tensor:
    scores = queries * queries.size(-1) ** -0.5 @ keys.mT
    if is_causal:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril_()
    if mask is not None:
        scores.masked_fill_(~mask, -torch.inf)
    return scores.softmax(-1) @ values


class WordEmbedding(nn.Embedding):
    """Word vectors with dropout. A copied word from outside the vocabulary reads as the unknown word."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes.words, sizes.width, padding_idx=PAD)
        self.dropout = sizes.dropout

    def forward(self, words: Tensor) -> Tensor:
        known = words.where(words < self.num_embeddings, UNK)
        return dropout(super().forward(known), self.dropout, self.training)


def word_head(sizes: Sizes) -> nn.Module:
    """Return a layer from decoder outputs to logits over the vocabulary, with dropout."""
    return nn.Sequential(Dropout(sizes.dropout), Linear(sizes.width, sizes.words))


class FramesAndAspects(nn.Module):
    """Embeds frames and aspects as two sequences of one width, for the models that read no parts."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.frame = Linear(sizes.frame_dim, sizes.width)
        self.aspect = nn.Embedding(sizes.aspects, sizes.width, padding_idx=PAD)

    def forward(self, batch: Batch) -> tuple[Masked, Masked]:
        frames = (self.frame(batch.frames), batch.frame_mask)
        aspects = (self.aspect(batch.aspects), batch.aspects != PAD)
        return frames, aspects


class GRU(nn.GRUCell):
    """A GRU on [word, context], as in eq. 17.

    Words are known in advance, so `project` takes all steps' at once. Each step brings its own context.
    """

    def __init__(self, width: int) -> None:
        super().__init__(2 * width, width)

    def project(self, words: Tensor) -> Tensor:
        return linear(words, self.weight_ih[:, : self.hidden_size], self.bias_ih)

    def stepper(self) -> GRUStep:
        """Return a function from projected words, contexts and states to the next states."""
        width = self.hidden_size
        from_context = StepLinear(self.weight_ih[:, width:])
        from_state = StepLinear(self.weight_hh)

        def step(words: Tensor, context: Tensor, h: Tensor) -> Tensor:
            return gru_cell((words + from_context(context)).float(), from_state(h) + self.bias_hh, h)

        return step


class LSTM(nn.Module):
    """An LSTM on [input, context]. `project` takes all steps' inputs at once, and each step brings its context."""

    def __init__(self, input_width: int, width: int, context_width: int = 0) -> None:
        super().__init__()
        self.width = width
        self.project = Linear(input_width, 4 * width)
        self.recur = Linear(context_width + width, 4 * width, bias=False)
        nn.init.ones_(self.project.bias[:width])  # the forget gate starts open

    def stepper(self) -> LSTMStep:
        """Return a function from projected inputs, contexts, h and c to the next h and c."""
        return lstm_stepper(self.recur.weight)

    def read(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the outputs [B, T, D] for x [B, T, in], then h and c [B, 1, D] after each item's last real input."""
        return read_through(self.stepper(), self.project(x), mask)


def lstm_stepper(weight: Tensor) -> LSTMStep:
    """Return the step of an LSTM whose weight on [context, h] is given."""
    recur = StepLinear(weight)
    width = len(weight) // 4

    def step(projected: Tensor, context: Tensor | None, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        activations = projected + recur(h if context is None else torch.cat([context, h], -1))
        gates, candidate = activations.float().split(3 * width, -1)
        forget_gate, input_gate, output_gate = gates.sigmoid().chunk(3, -1)
        c = torch.addcmul(forget_gate * c, input_gate, candidate.tanh())
        return output_gate * c.tanh(), c

    return step


def read_through(step: LSTMStep, projected: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Run an LSTM's step over projected inputs [B, T, 4D], skipping padding. Returns what `LSTM.read` does."""
    h = c = torch.zeros(len(mask), 1, projected.size(-1) // 4, device=mask.device)
    is_unpadded = mask.all(0).tolist() if mask.is_cpu else [False] * mask.size(1)  # a GPU is not asked, to save a wait
    steps = zip(projected.split(1, 1), mask[..., None].split(1, 1), is_unpadded, strict=True)
    outputs = []
    for x, is_real, all_are_real in steps:
        next_h, next_c = step(x, None, h, c)
        h = next_h if all_are_real else next_h.where(is_real, h)
        c = next_c if all_are_real else next_c.where(is_real, c)
        outputs.append(h)
    return torch.cat(outputs, 1), h, c


class Pointer(nn.Module):
    """Copies words: a gate mixes the vocabulary's distribution with attention over the words of the aspects."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        # An unknown word has no vector of its own, so its key and its neighbour say when to copy it.
        self.key = nn.Embedding(sizes.aspect_keys, sizes.width, padding_idx=PAD)
        self.previous = Linear(sizes.width, sizes.width, bias=False)
        self.attention = AdditiveAttention(sizes.width)
        self.gate = Linear(2 * sizes.width, 1)

    def over(self, batch: Batch, embedded_words: Tensor) -> Mixer:
        """Return a function from decoder outputs and their logits [B, T, V] to log-probabilities [B, T, V + C]."""
        ids = batch.aspect_words
        present = ids != PAD
        previous_words = F.pad(embedded_words, (0, 0, 1, 0))[:, :-1]
        values = embedded_words + self.key(batch.aspect_word_keys) + self.previous(previous_words)
        attend = self.attention.over(values, present)

        def mix(outputs: Tensor, logits: Tensor) -> Tensor:
            context, weights = attend(outputs)
            gate = self.gate(torch.cat([outputs, context], -1)).float().sigmoid()
            p_copy = gate * present.any(1)[:, None, None]
            generated = F.pad((1 - p_copy) * logits.softmax(-1, dtype=torch.float32), (0, ids.size(1)))
            probabilities = generated.scatter_add(-1, ids[:, None].expand_as(weights), p_copy * weights)
            return without_unused_ids((probabilities + _MIN_PROBABILITY).log(), ids)

        return mix


def without_unused_ids(scores: Tensor, aspect_words: Tensor) -> Tensor:
    """Return scores [B, T, V + C] with -inf at the ids past the vocabulary that the item has no word for."""
    vocabulary_size = scores.size(-1) - aspect_words.size(1)
    last_id = aspect_words.amax(1).clamp(min=vocabulary_size - 1)
    is_unused = torch.arange(scores.size(-1), device=scores.device) > last_id[:, None, None]
    return scores.masked_fill(is_unused, -torch.inf)
