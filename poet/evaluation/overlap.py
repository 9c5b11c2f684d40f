"""CIDEr-D of every prefix of a caption, and BLEU's matches, in one pass over its words."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from poet.evaluation.ngrams import ORDERS, Ngrams, Rarity, Words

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


def overlap(captions: Sequence[Words], references: Sequence[Sequence[Words]], rarity: Rarity | None = None) -> Overlap:
    """Each item has the same number of captions, one after another. Rarity is by default that among these items."""
    per_item = [len(texts) for texts in references]
    grams = Ngrams.of([*(text for texts in references for text in texts), *captions])
    weights = (rarity or Rarity.counted(grams, per_item)).weights(grams.hashes)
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
