"""Stored features and encoded aspects as one padded batch."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from poet.features.store import Rows
from poet.models.interface import Batch, CaptionModel
from poet.text.codec import FORMS, EncodedAspects
from poet.text.special import PAD


def padded(rows: Sequence[Sequence[int]]) -> Tensor:
    width = max(1, *map(len, rows))
    return torch.tensor([[*row, *[PAD] * (width - len(row))] for row in rows])


def make_batch(features: Sequence[Rows], aspects: Sequence[EncodedAspects], model: CaptionModel) -> Batch:
    sizes, device = model.sizes, model.device
    counts = [min(len(rows), sizes.frames) for rows in features]
    block = np.zeros((len(features), max(counts), features[0].shape[1]), np.float16)
    for slot, rows, count in zip(block, features, counts, strict=True):
        # A longer item is thinned evenly: no frame position is read that was not trained.
        slot[:count] = rows if len(rows) == count else rows[(2 * np.arange(count) + 1) * len(rows) // (2 * count)]
    vectors = model.scaler(torch.from_numpy(block).to(device))
    forms = padded([[*chain.from_iterable(a.word_forms)] or [PAD] * FORMS for a in aspects])
    return Batch(
        frames=vectors[..., : sizes.frame_dim],
        parts=vectors[..., sizes.frame_dim :].reshape(*block.shape[:2], sizes.parts, sizes.part_dim),
        frame_mask=(torch.arange(max(counts)) < torch.tensor(counts)[:, None]).to(device),
        aspects=padded([a.ids for a in aspects]).to(device),
        aspect_words=padded([a.words for a in aspects]).to(device),
        aspect_word_keys=padded([a.word_keys for a in aspects]).to(device),
        aspect_word_aspects=padded([a.word_aspects for a in aspects]).to(device),
        aspect_word_forms=forms.unflatten(1, (-1, FORMS)).to(device),
    )
