"""Scores a text by how well it would match the shop's own description, judging by those of similar products.

This is minimum Bayes risk decoding, with CIDEr as the gain and the neighbours as the samples.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from poet.evaluation.ngrams import CIDER_LENGTH_SIGMA, MAX_ORDER
from poet.settings import Language
from poet.text.segmentation import scoring_tokens

MAX_DOCUMENTS = 3000  # from which the rarity of n-grams is counted

Words = Sequence[str]
Ngram = tuple[str, ...]


class Reference(NamedTuple):
    """A description that the product might have, and how likely it is."""

    text: str
    chance: float


class NgramRarity:
    """The inverse document frequencies of a shop's n-grams."""

    def __init__(self, documents: Sequence[Words], language: Language) -> None:
        self.language = language
        documents = documents[:MAX_DOCUMENTS]
        counts = Counter(ngram for words in documents for ngrams in _ngrams_by_order(words) for ngram in ngrams)
        self._unseen = math.log(len(documents) + 1)
        self._rarity = {ngram: self._unseen - math.log(count) for ngram, count in counts.items() if count > 1}

    def vectorize(self, text: str) -> tuple[dict[Ngram, float], int]:
        """Return a text's TF-IDF weights, of unit length for each order of n-gram, and its number of words."""
        words = scoring_tokens(text, self.language)
        vector: dict[Ngram, float] = {}
        for ngrams in _ngrams_by_order(words):
            weights = [self._rarity.get(ngram, self._unseen) for ngram in ngrams]
            norm = math.hypot(*weights)
            vector.update(zip(ngrams, [weight / norm for weight in weights], strict=True))
        return vector, len(words)


class Consensus:
    """The expected similarity of any text to one product's references, from 0 to 1."""

    def __init__(self, references: Sequence[Reference], rarity: NgramRarity) -> None:
        self._rarity = rarity
        self._references = [(*rarity.vectorize(text), chance) for text, chance in references]

    def __call__(self, text: str) -> float:
        vector, length = self._rarity.vectorize(text)
        expected = 0.0
        for reference, reference_length, chance in self._references:
            cosine = math.fsum(vector[ngram] * reference[ngram] for ngram in vector.keys() & reference.keys())
            expected += chance * cosine / MAX_ORDER * _length_agreement(length, reference_length)
        return expected


def _ngrams_by_order(words: Words) -> list[list[Ngram]]:
    """Return the distinct n-grams of each order."""
    shifted = [words[start:] for start in range(MAX_ORDER)]
    return [list(dict.fromkeys(zip(*shifted[:order], strict=False))) for order in range(1, MAX_ORDER + 1)]


def _length_agreement(length: int, other: int) -> float:
    return math.exp(-((length - other) ** 2) / (2 * CIDER_LENGTH_SIGMA**2))
