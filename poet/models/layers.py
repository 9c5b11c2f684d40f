"""Layers that several models share."""

import torch
from torch import Tensor, nn

from poet.models.interface import Batch, Sizes
from poet.models.kernels.deferred import StepLinear
from poet.models.kernels.dispatch import Reader, attention_reader
from poet.models.kernels.dropout import Dropout, dropout
from poet.models.kernels.products import Linear
from poet.text.special import PAD, UNK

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
