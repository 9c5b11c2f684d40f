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
from poet.text.tokenizer import FORMS, EncodedAspects, Tokenizer
from poet.utils.devices import autocast

# Stored features and encoded aspects as one padded batch.


def padded(rows: Sequence[Sequence[int]]) -> Tensor:
    width = max(1, *map(len, rows))
    return torch.tensor([[*row, *[PAD] * (width - len(row))] for row in rows])


def make_batch(features: Sequence[Features], aspects: Sequence[EncodedAspects], model: CaptionModel) -> Batch:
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


# Captions as text, for any number of items.

BATCH_SIZE = 64
GREEDY = Search(beams=1)


def generate_captions(
    model: CaptionModel,
    tokenizer: Tokenizer,
    features: Sequence[Features],
    aspects: Sequence[EncodedAspects],
    search: Search,
    precision: str = "auto",
) -> list[str]:
    model.eval()
    words: list[list[int]] = []
    with autocast(model.device, precision):
        for start in range(0, len(features), BATCH_SIZE):
            span = slice(start, start + BATCH_SIZE)
            batch = make_batch(features[span], aspects[span], model)
            words += beam_search(model, batch, tokenizer.max_words, search.beams, search.length_penalty).tolist()
    return [tokenizer.decode(ids, item.new_words) for ids, item in zip(words, aspects, strict=True)]
