"""Layers that several models share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from poet.models.interface import Batch, Sizes
from poet.models.kernels.dispatch import Reader, attention_reader
from poet.models.kernels.linear import Linear, StepLinear, linear
from poet.text.special import PAD, UNK

# Dropout that draws four decisions from one random number. On a CPU, torch's own draws can outweigh the products.


def dropout(x: Tensor, share: float, training: bool = True) -> Tensor:
    if not (training and share and x.is_cpu):
        return F.dropout(x, share, training)
    bits = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    kept = bits[: x.numel()].view(x.shape) >= min(round(share * 2**16) - 2**15, 2**15 - 1)
    return x * kept.to(x.dtype).div_(1 - share)


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p, self.training)


Masked = tuple[Tensor, Tensor]  # vectors [B, N, D], and which of them are real [B, N]


def masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """The float32 mean [B, 1, D] of x [B, N, D] where mask [B, N] holds; zeros where it never does."""
    total = (x * mask[..., None]).sum(1, keepdim=True, dtype=torch.float32)
    return total / mask.sum(1).clamp(min=1)[:, None, None]


class AdditiveAttention(nn.Module):
    """w . tanh(W [value, query] + b), as in eq. 12 and 15."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.key = Linear(width, width)
        self.query = Linear(width, width, bias=False)
        self.score = Linear(width, 1, bias=False)

    def over(self, values: Tensor, mask: Tensor) -> Reader:
        """A function from queries [B, Q, D] to contexts [B, Q, D] and weights [B, Q, K], for one pass."""
        read = attention_reader(self.key(values), values, self.score.weight[0], mask)
        project = StepLinear(self.query.weight)
        return lambda queries: read(project(queries))


class WordEmbedding(nn.Embedding):
    """With dropout. A copied word from outside the vocabulary reads as the unknown word."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes.words, sizes.width, padding_idx=PAD)
        self.dropout = sizes.dropout

    def forward(self, words: Tensor) -> Tensor:
        return dropout(super().forward(words.where(words < self.num_embeddings, UNK)), self.dropout, self.training)


def word_head(sizes: Sizes) -> nn.Module:
    return nn.Sequential(Dropout(sizes.dropout), Linear(sizes.width, sizes.words))


class FramesAndAspects(nn.Module):
    """The inputs of the models that know no parts: frames and aspects as two sequences of one width."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.frame = Linear(sizes.frame_dim, sizes.width)
        self.aspect = nn.Embedding(sizes.aspects, sizes.width, padding_idx=PAD)

    def forward(self, batch: Batch) -> tuple[Masked, Masked]:
        return (self.frame(batch.frames), batch.frame_mask), (self.aspect(batch.aspects), batch.aspects != PAD)


# Recurrent cells whose inputs come in two parts: one known in advance, projected for all steps at once, and
# a context that each step brings.

GRUStep = Callable[[Tensor, Tensor, Tensor], Tensor]
LSTMStep = Callable[[Tensor, Tensor | None, Tensor, Tensor], tuple[Tensor, Tensor]]


class GRU(nn.GRUCell):
    """Eq. 17: a GRU on [word, context]."""

    def __init__(self, width: int) -> None:
        super().__init__(2 * width, width)

    def project(self, words: Tensor) -> Tensor:
        return linear(words, self.weight_ih[:, : self.hidden_size], self.bias_ih)

    def stepper(self) -> GRUStep:
        """A function from projected words, contexts and states to the next states, for one pass."""
        width = self.hidden_size
        from_context, from_state = StepLinear(self.weight_ih[:, width:]), StepLinear(self.weight_hh)

        def step(words: Tensor, context: Tensor, h: Tensor) -> Tensor:
            x_gates, x_new = (words + from_context(context)).float().split(2 * width, -1)
            h_gates, h_new = (from_state(h) + self.bias_hh).split(2 * width, -1)
            reset, keep = torch.sigmoid(x_gates + h_gates).chunk(2, -1)
            return torch.lerp(torch.tanh(torch.addcmul(x_new, reset, h_new)), h, keep)

        return step


class LSTM(nn.Module):
    def __init__(self, input_width: int, width: int, context_width: int = 0) -> None:
        super().__init__()
        self.width = width
        self.project = Linear(input_width, 4 * width)
        self.recur = Linear(context_width + width, 4 * width, bias=False)
        nn.init.ones_(self.project.bias[:width])  # remember by default

    def stepper(self) -> LSTMStep:
        return lstm_stepper(self.recur.weight)

    def read(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Outputs [B, T, D] for x [B, T, in], then h and c [B, 1, D] after each item's last real input."""
        return read_through(self.stepper(), self.project(x), mask)


def lstm_stepper(weight: Tensor) -> LSTMStep:
    """A function from projected inputs, contexts, h and c to the next h and c, for one pass."""
    recur, width = StepLinear(weight), len(weight) // 4

    def step(projected: Tensor, context: Tensor | None, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        mixed = projected + recur(h if context is None else torch.cat([context, h], -1))
        gates, new = mixed.float().split(3 * width, -1)
        forget, write, show = gates.sigmoid().chunk(3, -1)
        c = torch.addcmul(forget * c, write, new.tanh())
        return show * c.tanh(), c

    return step


def read_through(step: LSTMStep, projected: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    h = c = torch.zeros(len(mask), 1, projected.size(-1) // 4, device=mask.device)
    outputs = []
    for x, real, all_real in zip(projected.split(1, 1), mask[..., None].split(1, 1), mask.all(0).tolist(), strict=True):
        next_h, next_c = step(x, None, h, c)
        h, c = (next_h, next_c) if all_real else (next_h.where(real, h), next_c.where(real, c))
        outputs.append(h)
    return torch.cat(outputs, 1), h, c


# Copying: a gate mixes the vocabulary's distribution with attention over the words of the aspects.

Mixer = Callable[[Tensor, Tensor], Tensor]


class Pointer(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        # An unknown word has no vector of its own, so its key and its neighbour say when to copy it.
        self.key = nn.Embedding(sizes.aspect_keys, sizes.width, padding_idx=PAD)
        self.previous = Linear(sizes.width, sizes.width, bias=False)
        self.attention = AdditiveAttention(sizes.width)
        self.gate = Linear(2 * sizes.width, 1)

    def over(self, batch: Batch, embedded_words: Tensor) -> Mixer:
        """A function from decoder outputs and their logits [B, T, V] to log-probabilities [B, T, V + C]."""
        ids, present = batch.aspect_words, batch.aspect_words != PAD
        before = F.pad(embedded_words, (0, 0, 1, 0))[:, :-1]
        read = self.attention.over(embedded_words + self.key(batch.aspect_word_keys) + self.previous(before), present)

        def mix(outputs: Tensor, logits: Tensor) -> Tensor:
            context, weights = read(outputs)
            copy = self.gate(torch.cat([outputs, context], -1)).float().sigmoid() * present.any(1)[:, None, None]
            written = F.pad((1 - copy) * logits.softmax(-1, dtype=torch.float32), (0, ids.size(1)))
            scores = (written.scatter_add(-1, ids[:, None].expand_as(weights), copy * weights) + 1e-20).log()
            return without_unused_ids(scores, ids)

        return mix


def without_unused_ids(scores: Tensor, aspect_words: Tensor) -> Tensor:
    """For scores [B, T, V + C]. Past the vocabulary, only the ids that this item uses are words."""
    last = aspect_words.amax(1).clamp(min=scores.size(-1) - aspect_words.size(1) - 1)
    return scores.masked_fill(torch.arange(scores.size(-1), device=scores.device) > last[:, None, None], -torch.inf)
