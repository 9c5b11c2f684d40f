"""The n-gram statistics behind BLEU and CIDEr-D, and ROUGE-L, for many texts at once.

`overlap` finds BLEU's matches and the CIDEr-D of every prefix of a caption in one pass over its words.
Training imports this file, so it must not import the guard: an edit there would retrain every model.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple, Self

import numpy as np
from numba import njit
from numpy.typing import NDArray

MAX_ORDER = 4  # the longest n-gram
ITEMS_AT_ONCE = 50_000  # when document frequencies are counted
HASH_MULTIPLIERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
HASH_SHIFT = np.uint64(31)
CIDER_SCALE = 10
CIDER_LENGTH_SIGMA = 6.0
ROUGE_BETA_SQUARED = 1.2**2  # weighs recall against precision

Words = Sequence[int]  # any ids, the same for the same word
Hashes = NDArray[np.uint64]


@dataclass(frozen=True)
class Ngrams:
    """The n-grams of texts that are laid end to end."""

    starts: NDArray[np.int64]  # of each text, and the end of the last
    hashes: Hashes  # sorted and distinct; the first is 0, and stands for no n-gram
    ending_at: NDArray[np.int64]  # [words, MAX_ORDER]: the n-grams that end at each word, as indices into `hashes`

    @classmethod
    def from_texts(cls, texts: Sequence[Words]) -> Self:
        """Hash every n-gram. None crosses from one text into the next."""
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        starts = np.concatenate([[0], lengths.cumsum()])
        words = np.fromiter(chain.from_iterable(texts), np.uint64, starts[-1]) + np.uint64(1)
        position_in_text = np.arange(len(words)) - starts[:-1].repeat(lengths)

        table = np.zeros((len(words) + 1, MAX_ORDER), np.uint64)  # the first row stays 0
        table[1:, 0] = _mix_bits(words)
        for n in range(1, MAX_ORDER):
            table[1:, n] = _mix_bits(table[:-1, n - 1] + words) * (position_in_text >= n)
        hashes, indices = np.unique(table, return_inverse=True)
        return cls(starts, hashes, indices.reshape(table.shape)[1:])


@dataclass(frozen=True)
class DocumentFrequencies:
    """For each n-gram, the number of items whose references hold it."""

    hashes: Hashes
    counts: NDArray[np.float64]
    items: int

    @classmethod
    def from_references(cls, references: Iterable[Sequence[Words]]) -> Self:
        """Count over each item's references, a chunk of items at a time."""
        total = cls(np.zeros(1, np.uint64), np.zeros(1), 0)
        remaining = iter(references)
        while chunk := list(islice(remaining, ITEMS_AT_ONCE)):
            ngrams = Ngrams.from_texts(list(chain.from_iterable(chunk)))
            total = total._merge(cls.from_ngrams(ngrams, [len(texts) for texts in chunk]))
        return total

    @classmethod
    def from_ngrams(cls, ngrams: Ngrams, references_per_item: Sequence[int]) -> Self:
        """Count over the first texts of `ngrams`, which are the items' references."""
        items = len(references_per_item)
        distinct = len(ngrams.hashes)
        item_starts = ngrams.starts[np.cumsum([0, *references_per_item])]
        item_of_word = np.arange(items).repeat(np.diff(item_starts))

        # One integer stands for a pair of an item and an n-gram, so that sorting brings its repeats together.
        pairs = np.sort(item_of_word[:, None] * distinct + ngrams.ending_at[: item_starts[-1]], axis=None)
        unique_pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        counts = np.bincount(unique_pairs % distinct, minlength=distinct)
        return cls(ngrams.hashes, counts.astype(float), items)

    def weights(self, hashes: Hashes) -> NDArray[np.float64]:
        """Return each n-gram's inverse document frequency. One that was never seen counts as seen once."""
        nearest = self.hashes.searchsorted(hashes).clip(max=len(self.hashes) - 1)
        counts = self.counts[nearest] * (self.hashes[nearest] == hashes)
        return np.log(self.items) - np.log(counts.clip(min=1))

    def _merge(self, other: Self) -> Self:
        hashes, indices = np.unique(np.concatenate([self.hashes, other.hashes]), return_inverse=True)
        counts = np.bincount(indices, np.concatenate([self.counts, other.counts]))
        return type(self)(hashes, counts.astype(float), self.items + other.items)


class Overlap(NamedTuple):
    """What captions share with their references, with a row for each word of the captions, laid end to end."""

    starts: NDArray[np.int64]  # of each caption, and the end of the last
    cider: NDArray[np.float64]  # of the caption up to this word, from 0 to 10
    matched: NDArray[np.bool_]  # [words, MAX_ORDER]: whether a reference has the n-gram that ends here, this often

    def matched_ngrams(self) -> NDArray[np.int64]:
        """Return BLEU's clipped matches, of shape [captions, MAX_ORDER]."""
        running_total = np.concatenate([np.zeros((1, MAX_ORDER), np.bool_), self.matched]).cumsum(0)
        return np.diff(running_total[self.starts], axis=0)

    def final_cider(self) -> NDArray[np.float64]:
        """Return the CIDEr-D of each whole caption. An empty one scores 0."""
        at_last_word = np.append(0, self.cider)[self.starts[1:]]
        has_words = np.diff(self.starts) > 0
        return at_last_word * has_words


def overlap(
    captions: Sequence[Words], references: Sequence[Sequence[Words]], frequencies: DocumentFrequencies | None = None
) -> Overlap:
    """Compare captions with their items' references.

    Every item has the same number of captions, which follow one another. By default, the document frequencies are
    those of these references.
    """
    references_per_item = [len(texts) for texts in references]
    first_references = np.cumsum([0, *references_per_item])
    ngrams = Ngrams.from_texts([*chain.from_iterable(references), *captions])
    frequencies = frequencies or DocumentFrequencies.from_ngrams(ngrams, references_per_item)
    squared_weights = frequencies.weights(ngrams.hashes) ** 2

    words = ngrams.starts[-1]
    cider = np.zeros(words)
    matched = np.zeros((words, MAX_ORDER), np.bool_)
    _compare_all(ngrams.ending_at, ngrams.starts, first_references, squared_weights, cider, matched)

    caption_starts = ngrams.starts[first_references[-1] :]
    offset = caption_starts[0]
    return Overlap(caption_starts - offset, cider[offset:], matched[offset:])


def rouge_l(caption: Words, references: Sequence[Words]) -> float:
    """Return ROUGE-L as pycocoevalcap defines it: the F-score of the best precision and the best recall."""
    common_lengths = [_lcs_length(caption, reference) for reference in references]
    longest = max(common_lengths)
    if not longest:
        return float(not caption and not all(references))  # pycocoevalcap reads an empty text as one empty word
    precision = longest / len(caption)
    recall = max(common / len(text) for common, text in zip(common_lengths, references, strict=True) if common)
    return (1 + ROUGE_BETA_SQUARED) * precision * recall / (recall + ROUGE_BETA_SQUARED * precision)


def _mix_bits(values: Hashes) -> Hashes:
    """Spread the bits, so that two n-grams share a hash about once in 2 ** 64."""
    for multiplier in HASH_MULTIPLIERS:
        values = (values ^ (values >> HASH_SHIFT)) * np.uint64(multiplier)
    return values


@njit(cache=True)
def _compare_all(
    ngrams: Any, starts: Any, first_references: Any, squared_weights: Any, cider: Any, matched: Any
) -> None:
    """Fill the captions' rows of `cider` and `matched`. The texts are all the references, and then all the captions."""
    items = len(first_references) - 1
    first_caption = first_references[-1]
    captions_per_item = (len(starts) - 1 - first_caption) // items
    # How often each n-gram occurs in the reference at hand, and in the caption so far.
    in_reference = np.zeros(len(squared_weights), np.int32)
    in_caption = np.zeros(len(squared_weights), np.int32)

    for item in range(items):
        references = range(first_references[item], first_references[item + 1])
        for reference in references:
            reference_ngrams = ngrams[starts[reference] : starts[reference + 1]]
            reference_norms = _count_ngrams(reference_ngrams, squared_weights, in_reference)

            for number in range(captions_per_item):
                caption = first_caption + item * captions_per_item + number
                start = starts[caption]
                stop = starts[caption + 1]
                norms = np.zeros(MAX_ORDER)  # squared, like the reference's
                dot_products = np.zeros(MAX_ORDER)  # with the caption's counts clipped to the reference's

                for word in range(start, stop):
                    length = word - start + 1
                    cosines = 0.0
                    for n in range(min(MAX_ORDER, length)):
                        ngram = ngrams[word, n]
                        norms[n] += (2 * in_caption[ngram] + 1) * squared_weights[ngram]  # (k + 1)² - k²
                        in_caption[ngram] += 1
                        if in_caption[ngram] <= in_reference[ngram]:
                            dot_products[n] += in_reference[ngram] * squared_weights[ngram]
                            matched[word, n] = True
                        if dot_products[n]:
                            cosines += dot_products[n] / math.sqrt(norms[n] * reference_norms[n])
                    length_gap = length - len(reference_ngrams)
                    length_penalty = math.exp(-(length_gap**2) / (2 * CIDER_LENGTH_SIGMA**2))
                    cider[word] += CIDER_SCALE * cosines * length_penalty / MAX_ORDER / len(references)

                _reset_counts(in_caption, ngrams[start:stop])
            _reset_counts(in_reference, reference_ngrams)


@njit(cache=True)
def _count_ngrams(ngrams: Any, squared_weights: Any, counts: Any) -> Any:
    """Add one text's n-grams to `counts`, and return the squared norm of its TF-IDF vector for each order."""
    norms = np.zeros(MAX_ORDER)
    for word in range(len(ngrams)):
        for n in range(min(MAX_ORDER, word + 1)):
            ngram = ngrams[word, n]
            norms[n] += (2 * counts[ngram] + 1) * squared_weights[ngram]  # (k + 1)² - k²
            counts[ngram] += 1
    return norms


@njit(cache=True)
def _reset_counts(counts: Any, ngrams: Any) -> None:
    for ngram in ngrams.flat:
        counts[ngram] = 0


def _lcs_length(first: Words, second: Words) -> int:
    """Return the length of the longest common subsequence. One integer holds a row of the table (Hyyrö, 2004)."""
    positions: dict[int, int] = {}  # each word's places in `first`, as bits
    for position, word in enumerate(first):
        positions[word] = positions.get(word, 0) | (1 << position)

    all_bits = (1 << len(first)) - 1
    row = all_bits
    for word in second:
        matches = row & positions.get(word, 0)
        if matches:
            row = ((row + matches) | (row - matches)) & all_bits
    return len(first) - row.bit_count()
