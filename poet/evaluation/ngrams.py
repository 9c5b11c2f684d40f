"""The n-gram statistics behind BLEU and CIDEr, and ROUGE-L."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple, Self

import numpy as np
from numba import njit
from numpy.typing import NDArray

# Word n-grams of many texts at once, and how many items' references hold each.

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
class DocumentFrequencies:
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


# CIDEr-D of every prefix of a caption, and BLEU's matches, in one pass over its words.

LENGTH_SIGMA = 6.0


class Overlap(NamedTuple):
    """A row for each word of the captions, laid end to end."""

    starts: NDArray[np.int64]
    cider: NDArray[np.float64]  # of the caption up to this word, from 0 to 10
    matched: NDArray[np.bool_]  # [words, ORDERS]: whether a reference has the n-gram that ends here, this often

    def totals(self, per_word: NDArray[Any]) -> NDArray[Any]:
        running = np.concatenate([np.zeros_like(per_word, shape=(1, *per_word.shape[1:])), per_word]).cumsum(0)
        return np.diff(running[self.starts], axis=0)

    def final_cider(self) -> NDArray[np.float64]:
        return np.append(0, self.cider)[self.starts[1:]] * (np.diff(self.starts) > 0)


def overlap(
    captions: Sequence[Words], references: Sequence[Sequence[Words]], rarity: DocumentFrequencies | None = None
) -> Overlap:
    """Each item has the same number of captions, one after another. Rarity is by default that among these items."""
    per_item = [len(texts) for texts in references]
    grams = Ngrams.of([*(text for texts in references for text in texts), *captions])
    weights = (rarity or DocumentFrequencies.counted(grams, per_item)).weights(grams.hashes)
    starts = grams.starts[sum(per_item) :]
    cider, matched = np.zeros(starts[-1]), np.zeros((starts[-1], ORDERS), np.bool_)
    _compare(grams.ending_at, grams.starts, weights**2, np.cumsum([0, *per_item]), cider, matched)
    return Overlap(starts - starts[0], cider[starts[0] :], matched[starts[0] :])


@njit(cache=True)
def _compare(grams: Any, starts: Any, squares: Any, first_reference: Any, cider: Any, matched: Any) -> None:
    items, first_caption = len(first_reference) - 1, first_reference[-1]
    captions_per_item = (len(starts) - 1 - first_caption) // items
    in_reference, in_caption = np.zeros(len(squares), np.int32), np.zeros(len(squares), np.int32)
    for item in range(items):
        references = range(first_reference[item], first_reference[item + 1])
        for reference in references:
            theirs, their_norm = range(starts[reference], starts[reference + 1]), np.zeros(ORDERS)
            for word in theirs:
                for n in range(min(ORDERS, word - theirs.start + 1)):
                    gram = grams[word, n]
                    their_norm[n] += (2 * in_reference[gram] + 1) * squares[gram]  # (k + 1)² - k²
                    in_reference[gram] += 1
            for number in range(captions_per_item):
                caption = first_caption + item * captions_per_item + number
                ours, norm, shared = range(starts[caption], starts[caption + 1]), np.zeros(ORDERS), np.zeros(ORDERS)
                for word in ours:
                    likeness = 0.0
                    for n in range(min(ORDERS, word - ours.start + 1)):
                        gram = grams[word, n]
                        norm[n] += (2 * in_caption[gram] + 1) * squares[gram]
                        in_caption[gram] += 1
                        if in_caption[gram] <= in_reference[gram]:
                            shared[n] += in_reference[gram] * squares[gram]
                            matched[word, n] = True
                        if shared[n]:
                            likeness += shared[n] / math.sqrt(norm[n] * their_norm[n])
                    gap = word - ours.start + 1 - len(theirs)
                    cider[word] += (
                        10 * likeness * math.exp(-(gap**2) / (2 * LENGTH_SIGMA**2)) / ORDERS / len(references)
                    )
                _forget(in_caption, grams[ours.start : ours.stop])
            _forget(in_reference, grams[theirs.start : theirs.stop])


@njit(cache=True)
def _forget(counts: Any, grams: Any) -> None:
    for gram in grams.flat:
        counts[gram] = 0


# ROUGE-L as pycocoevalcap defines it.

RECALL_WEIGHT = 1.2**2


def rouge_l(caption: Words, references: Sequence[Words]) -> float:
    common = [(_longest_common(caption, reference), len(reference)) for reference in references]
    if not (longest := max(length for length, _ in common)):
        return float(not caption and not all(references))  # it reads an empty text as one empty word
    precision, recall = longest / len(caption), max(length / total for length, total in common if length)
    return (1 + RECALL_WEIGHT) * precision * recall / (recall + RECALL_WEIGHT * precision)


def _longest_common(first: Words, second: Words) -> int:
    """The length of the longest common subsequence, with a row of the usual table in one integer (Hyyrö, 2004)."""
    places: dict[int, int] = {}
    for position, word in enumerate(first):
        places[word] = places.get(word, 0) | 1 << position
    row = everything = (1 << len(first)) - 1
    for word in second:
        if matches := row & places.get(word, 0):
            row = (row + matches | row - matches) & everything
    return len(first) - row.bit_count()
