"""One split as a model learns from it: every reference of every item, in shuffled batches."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from poet.catalog.items import Item
from poet.features.store import FeatureStore, Rows
from poet.models.batching import make_batch, padded
from poet.models.interface import Batch, CaptionModel
from poet.spool import Spool
from poet.text.codec import Codec, EncodedAspects, is_kept
from poet.text.phrases import phrase_ends
from poet.text.tokens import tokenize

BATCHES_SORTED_TOGETHER = 8


class Examples:
    """Captions are numbered apart from the items that own them. All text stays on disk."""

    def __init__(self, items: Iterable[Item], store: FeatureStore, codec: Codec, copies: bool) -> None:
        self.store, self.codec = store, codec
        counts, lengths = array("i"), array("i")

        def encoded(item: Item) -> list[Any]:
            aspects = codec.encode_aspects(item.aspects)
            captions = [codec.encode(text, aspects.new_words if copies else ()) for text in item.descriptions]
            counts.append(len(captions))
            lengths.extend(len(caption) - 1 for caption in captions)
            return [item.id, aspects, captions, item.descriptions, item.seg_labels]

        self._items = Spool(map(encoded, items))
        self.items = len(self._items)
        self.lengths = np.array(lengths)  # words to predict
        self.owners = np.arange(self.items).repeat(counts)
        self.firsts = np.cumsum(counts) - counts  # each item's first caption

    def __len__(self) -> int:
        return len(self.lengths)

    def features(self, item: int) -> Rows:
        return self.store[self._items[item][0]]

    def aspects(self, item: int) -> EncodedAspects:
        return EncodedAspects(*self._items[item][1])

    def references(self, item: int) -> list[str]:
        return self._items[item][3]

    def batch(self, indices: Sequence[int], model: CaptionModel) -> tuple[Batch, Tensor]:
        features, aspects, captions = [], [], []
        for index in indices:
            name, encoded, own_captions, *_ = self._items[owner := self.owners[index]]
            features.append(self.store[name])
            aspects.append(EncodedAspects(*encoded))
            captions.append(own_captions[index - self.firsts[owner]])
        return make_batch(features, aspects, model), padded(captions).to(model.device)

    def phrase_ends(self, indices: Sequence[int]) -> Tensor:
        """In the shape of those captions, with nothing at SOS and EOS."""
        return padded([[0, *self._phrase_ends[i][: self.lengths[i] - 1], 0] for i in indices]).bool()

    @cached_property
    def _phrase_ends(self) -> Spool:
        language, keep_stop_words = self.codec.language, self.codec.keep_stop_words

        def of(text: str, labels: list[int]) -> list[int]:
            ends: list[int] = []
            for token, is_end in zip(tokenize(text, language), phrase_ends(text, language, labels), strict=True):
                if is_kept(token, keep_stop_words):
                    ends.append(int(is_end))
                elif is_end and ends:
                    ends[-1] = 1
            return ends

        return Spool(
            of(text, labels[i] if labels else []) for *_, texts, labels in self._items for i, text in enumerate(texts)
        )

    def shuffled(self, batch_size: int, seed: int, epoch: int, once_per_item: bool = False) -> list[NDArray[np.int64]]:
        """An epoch's batches, each of captions of like length so that few steps go to padding."""
        rng = np.random.default_rng([seed, epoch])
        order = rng.permutation(self.firsts if once_per_item else len(self))
        pool_size, batches = BATCHES_SORTED_TOGETHER * batch_size, []
        for pool in np.split(order, range(pool_size, len(order), pool_size)):
            by_length = pool[np.argsort(self.lengths[pool], kind="stable")]
            batches += np.split(by_length, range(batch_size, len(pool), batch_size))
        return [batches[i] for i in rng.permutation(len(batches))]


def in_batches(indices: Sequence[int], size: int) -> Iterator[Sequence[int]]:
    return (indices[start : start + size] for start in range(0, len(indices), size))
