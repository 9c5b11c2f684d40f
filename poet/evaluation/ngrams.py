"""Word n-grams of many texts at once, and how many items' references hold each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Self

import numpy as np
from numpy.typing import NDArray

ORDERS = 4
ITEMS_AT_ONCE = 50_000

Words = Sequence[int]  # any ids, the same for the same word
Hashes = NDArray[np.uint64]


def _mixed(x: Hashes) -> Hashes:
    """Spreads the bits, so that two n-grams share a hash about once in 2 ** 64."""
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        x = (x ^ x >> np.uint64(31)) * np.uint64(factor)
    return x


@dataclass(frozen=True)
class Ngrams:
    """Texts laid end to end."""

    starts: NDArray[np.int64]  # of each text, and the end of the last
    hashes: Hashes  # sorted and distinct; the first is 0, and stands for no n-gram
    ending_at: NDArray[np.int64]  # [words, ORDERS], into `hashes`

    @classmethod
    def of(cls, texts: Sequence[Words]) -> Self:
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        starts = np.concatenate([[0], lengths.cumsum()])
        words = np.fromiter(chain.from_iterable(texts), np.uint64, starts[-1]) + np.uint64(1)
        position = np.arange(len(words)) - starts[:-1].repeat(lengths)
        table = np.zeros((len(words) + 1, ORDERS), np.uint64)
        table[1:, 0] = _mixed(words)
        for n in range(1, ORDERS):
            table[1:, n] = _mixed(table[:-1, n - 1] + words) * (position >= n)
        hashes, inverse = np.unique(table, return_inverse=True)
        return cls(starts, hashes, inverse.reshape(table.shape)[1:])


@dataclass(frozen=True)
class Rarity:
    """CIDEr's document frequencies."""

    hashes: Hashes
    counts: NDArray[np.float64]
    items: int

    @classmethod
    def among(cls, references: Iterable[Sequence[Words]]) -> Self:
        total, remaining = cls(np.zeros(1, np.uint64), np.zeros(1), 0), iter(references)
        while some := list(islice(remaining, ITEMS_AT_ONCE)):
            grams = Ngrams.of([text for texts in some for text in texts])
            more = cls.counted(grams, [len(texts) for texts in some])
            hashes, inverse = np.unique(np.concatenate([total.hashes, more.hashes]), return_inverse=True)
            counts = np.bincount(inverse, np.concatenate([total.counts, more.counts]))
            total = cls(hashes, counts.astype(float), total.items + more.items)
        return total

    @classmethod
    def counted(cls, grams: Ngrams, references_per_item: Sequence[int]) -> Self:
        """For n-grams whose first texts are these items' references."""
        items, kinds = len(references_per_item), len(grams.hashes)
        bounds = grams.starts[np.cumsum([0, *references_per_item])]
        owners = np.arange(items).repeat(np.diff(bounds))
        pairs = np.sort(owners[:, None] * kinds + grams.ending_at[: bounds[-1]], None)
        distinct = pairs[np.diff(pairs, prepend=-1) > 0]
        return cls(grams.hashes, np.bincount(distinct % kinds, minlength=kinds).astype(float), items)

    def weights(self, hashes: Hashes) -> NDArray[np.float64]:
        nearest = self.hashes.searchsorted(hashes).clip(max=len(self.hashes) - 1)
        counts = self.counts[nearest] * (self.hashes[nearest] == hashes)
        return np.log(self.items) - np.log(counts.clip(min=1))
