"""What poet-plus reads: a node for each frame, each part and each word of the aspects."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from poet.models.interface import Batch, Sizes
from poet.models.kernels.dropout import Dropout
from poet.models.kernels.products import Linear
from poet.models.layers import masked_mean
from poet.text.special import PAD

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
