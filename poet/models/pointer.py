"""Copying: a gate mixes the vocabulary's distribution with attention over the words of the aspects."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from poet.models.interface import Batch, Sizes
from poet.models.kernels.products import Linear
from poet.models.layers import AdditiveAttention
from poet.text.special import PAD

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
