"""Builds a padded batch from features and aspects, and generates captions from it."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from poet.features.store import Features
from poet.models.interface import Batch, CaptionModel
from poet.models.search import beam_search
from poet.settings import Search
from poet.text.special import PAD
from poet.text.tokenizer import FORMS_PER_WORD, EncodedAspects, Tokenizer
from poet.utils.devices import autocast

BATCH_SIZE = 64
GREEDY = Search(beams=1)


def make_batch(features: Sequence[Features], aspects: Sequence[EncodedAspects], model: CaptionModel) -> Batch:
    """Return these items as one padded, standardised batch on the model's device.

    An item without media gets one blank frame. That is zero once standardised, and so the average training frame.
    """
    sizes = model.sizes
    device = model.device
    counts = [min(len(rows), sizes.frames) or 1 for rows in features]
    padded = np.zeros((len(features), max(counts), features[0].shape[1]), np.float16)
    for slot, rows, count in zip(padded, features, counts, strict=True):
        if len(rows):
            slot[:count] = _thin_evenly(rows, count)  # so that no frame position is read that was not trained
    vectors = model.scaler(torch.from_numpy(padded).to(device))
    if blank := [index for index, rows in enumerate(features) if not len(rows)]:
        vectors[blank] = 0

    forms = [list(chain.from_iterable(item.word_forms)) or [PAD] * FORMS_PER_WORD for item in aspects]
    return Batch(
        frames=vectors[..., : sizes.frame_dim],
        parts=vectors[..., sizes.frame_dim :].reshape(*padded.shape[:2], sizes.parts, sizes.part_dim),
        frame_mask=(torch.arange(max(counts)) < torch.tensor(counts)[:, None]).to(device),
        aspects=pad_rows([item.ids for item in aspects]).to(device),
        aspect_words=pad_rows([item.words for item in aspects]).to(device),
        aspect_word_keys=pad_rows([item.word_keys for item in aspects]).to(device),
        aspect_word_aspects=pad_rows([item.word_aspects for item in aspects]).to(device),
        aspect_word_forms=pad_rows(forms).unflatten(1, (-1, FORMS_PER_WORD)).to(device),
    )


def pad_rows(rows: Sequence[Sequence[int]]) -> Tensor:
    """Return rows of ids as one tensor, filled up with PAD and at least one column wide."""
    width = max(1, *map(len, rows))
    return torch.tensor([[*row, *[PAD] * (width - len(row))] for row in rows])


def _thin_evenly(rows: Features, count: int) -> Features:
    """Return the middle row of each of `count` equal spans."""
    if len(rows) == count:
        return rows
    return rows[(2 * np.arange(count) + 1) * len(rows) // (2 * count)]


def generate_captions(
    model: CaptionModel,
    tokenizer: Tokenizer,
    features: Sequence[Features],
    aspects: Sequence[EncodedAspects],
    search: Search,
    precision: str = "auto",
) -> list[str]:
    """Return the best caption for each of any number of items, without the guard. Leaves the model in eval mode."""
    model.eval()
    words: list[list[int]] = []
    with autocast(model.device, precision):
        for start in range(0, len(features), BATCH_SIZE):
            span = slice(start, start + BATCH_SIZE)
            batch = make_batch(features[span], aspects[span], model)
            words += beam_search(model, batch, tokenizer.max_words, search.beams, search.length_penalty).tolist()
    return [tokenizer.decode(ids, item.new_words) for ids, item in zip(words, aspects, strict=True)]
