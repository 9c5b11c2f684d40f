"""One split as a model learns from it: every reference of every item, in shuffled batches."""

from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from poet.catalog.items import Item
from poet.features.store import Rows
from poet.models.batching import make_batch, padded
from poet.models.interface import Batch, CaptionModel
from poet.models.writing import BATCH_SIZE
from poet.text.codec import Codec

BATCHES_SORTED_TOGETHER = 8


class Examples:
    def __init__(self, items: Sequence[Item], features: Sequence[Rows], codec: Codec, copies: bool) -> None:
        self.items, self.features, self.codec = items, features, codec
        self.aspects = [codec.encode_aspects(item.aspects) for item in items]
        self.owners = [i for i, item in enumerate(items) for _ in item.descriptions]
        self.captions = [
            codec.encode(description, aspects.new_words if copies else ())
            for item, aspects in zip(items, self.aspects, strict=True)
            for description in item.descriptions
        ]
        self.lengths = np.array([len(caption) - 1 for caption in self.captions])  # words to predict

    def __len__(self) -> int:
        return len(self.captions)

    def batch(self, indices: Sequence[int], model: CaptionModel) -> tuple[Batch, Tensor]:
        owners = [self.owners[i] for i in indices]
        features, aspects = [self.features[i] for i in owners], [self.aspects[i] for i in owners]
        captions = padded([self.captions[i] for i in indices]).to(model.device)
        return make_batch(features, aspects, model), captions

    def in_order(self, indices: Sequence[int], model: CaptionModel) -> Iterator[tuple[Batch, Tensor]]:
        return (self.batch(indices[start : start + BATCH_SIZE], model) for start in range(0, len(indices), BATCH_SIZE))

    def shuffled(self, batch_size: int, seed: int, epoch: int) -> list[list[int]]:
        """An epoch's batches, each of captions of like length so that few steps go to padding."""
        rng = np.random.default_rng([seed, epoch])
        order, pool_size, batches = rng.permutation(len(self)), BATCHES_SORTED_TOGETHER * batch_size, []
        for pool in np.split(order, range(pool_size, len(order), pool_size)):
            by_length = pool[np.argsort(self.lengths[pool], kind="stable")]
            batches += np.split(by_length, range(batch_size, len(pool), batch_size))
        return [batches[i].tolist() for i in rng.permutation(len(batches))]
