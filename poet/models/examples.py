"""The shop's described products, searched for those most like a new one.

Likeness is a weighted sum of cosines, one for each signal: the pictures, the aspects, and each common key's values.
The weights are learned, so that a product's neighbours have descriptions like its own.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from torch import Tensor

from poet.catalog.items import Item
from poet.details.views import MIN_DEVIATION, Array, unit
from poet.details.vocabulary import TYPE_KEY
from poet.features.store import Features, FeatureStore
from poet.settings import Language
from poet.text.aspects import Aspect
from poet.text.segmentation import scoring_tokens
from poet.text.terms import canonical_key
from poet.text.tfidf import TfidfIndex
from poet.utils.files import check_format, read_json, write_json

FORMAT = 1
EXAMPLES_FILE = "examples.json"
PICTURES_FILE = "examples.safetensors"

MAX_EXAMPLES = 20_000
MAX_KEYS = 8  # with a signal of their own
MAX_QUERIES = 600  # from which the weights are learned
PRIOR_WEIGHTS = (12.0, 4.0, 6.0)  # of the pictures, aspects against aspects, and aspects against the description
PRIOR_STRENGTH = 0.1
FITTING_STEPS = 30
MIN_LIKENESS = 1e-3  # so that a description like no other does not decide the weights
SHARE_WITHOUT_PEER = 0.3  # of training products, whose nearest neighbour is taken to be too far to stand for them

_AFTER_THE_NOUN = re.compile(r" (?:with|w|for|of) |[,/，]")  # as in "box with lid"


class Example(NamedTuple):
    """A training product."""

    aspects: list[Aspect]
    text: str
    similarity: float = 0  # to the product that was searched for, as a logit


@dataclass(frozen=True)
class ExampleIndex:
    """Finds training products by their pictures and aspects. Either may be missing."""

    examples: list[Example]
    language: Language
    keys: list[str]
    weights: list[float]  # of each signal
    min_similarity: float  # of a comparable product of another type
    pictures: Array  # [examples, frame_dim]: standardised mean frames of unit length, or zero without media
    mean: Array
    scale: Array

    @classmethod
    def fit(cls, items: Iterable[Item], store: FeatureStore, language: Language) -> Self:
        """Index the items, and learn how much each signal tells of a description."""
        items = list(islice(items, MAX_EXAMPLES))
        keys = Counter(key for item in items for key in sorted({canonical_key(key) for key, _ in item.aspects}))
        features = [store[item.id] for item in items]
        mean, scale = _standardisation(features, store.layout.frame_dim)
        index = cls(
            examples=[Example(item.aspects, item.descriptions[0]) for item in items],
            language=language,
            keys=[key for key, _ in keys.most_common(MAX_KEYS)],
            weights=[],
            min_similarity=0,
            pictures=np.stack([_picture_vector(rows, mean, scale) for rows in features]),
            mean=mean,
            scale=scale,
        )
        return index._calibrated()

    def nearest(self, features: Features, aspects: Sequence[Aspect], count: int) -> list[Example]:
        """Return the products most like this one, the nearest first."""
        picture = _picture_vector(features, self.mean, self.scale)
        similarity = self._signals(picture[None], [aspects])[0] @ self.weights
        ranking = np.argsort(-similarity, kind="stable")[:count]
        return [self.examples[row]._replace(similarity=float(similarity[row])) for row in ranking]

    def is_comparable(self, example: Example, aspects: Sequence[Aspect]) -> bool:
        """Return whether a neighbour is so like the product that its description may hold for both."""
        shared_types = self._type_nouns(example.aspects) & self._type_nouns(aspects)
        return bool(shared_types) or example.similarity >= self.min_similarity

    def save(self, folder: Path) -> None:
        examples = [(example.aspects, example.text) for example in self.examples]
        fitted = {name: getattr(self, name) for name in ("language", "keys", "weights", "min_similarity")}
        write_json(folder / EXAMPLES_FILE, {"format": FORMAT, **fitted, "examples": examples})
        arrays: dict[str, Any] = {"pictures": self.pictures.astype(np.float16), "mean": self.mean, "scale": self.scale}
        save_file(arrays, folder / PICTURES_FILE)

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = check_format(read_json(folder / EXAMPLES_FILE), FORMAT, folder)
        examples = [Example([Aspect(*pair) for pair in aspects], text) for aspects, text in stored.pop("examples")]
        stored |= {name: array.astype(np.float32) for name, array in load_file(folder / PICTURES_FILE).items()}
        return cls(examples, **stored)

    @cached_property
    def description_words(self) -> list[list[str]]:
        """Each example's description, as the words that scores count."""
        return [scoring_tokens(example.text, self.language) for example in self.examples]

    def _signals(self, pictures: Array, all_aspects: Sequence[Sequence[Aspect]]) -> Array:
        """Return each product's cosines with each example, as [products, examples, signals]."""
        queries = zip(*map(self._words_by_signal, all_aspects), strict=True)
        cosines = [search.cosines(words) for search, words in zip(self._word_searches, queries, strict=True)]
        return np.stack([pictures @ self.pictures.T, *cosines], -1)

    def _words_by_signal(self, aspects: Sequence[Aspect]) -> list[list[str]]:
        words = [(canonical_key(key), word) for key, value in aspects for word in scoring_tokens(value, self.language)]
        all_words = [word for _, word in words]
        return [all_words, all_words, *([word for key, word in words if key == wanted] for wanted in self.keys)]

    @cached_property
    def _word_searches(self) -> list[TfidfIndex]:
        by_example = [self._words_by_signal(example.aspects) for example in self.examples]
        aspect_words, _, *by_key = zip(*by_example, strict=True)
        return [TfidfIndex(documents) for documents in (aspect_words, self.description_words, *by_key)]

    def _type_nouns(self, aspects: Sequence[Aspect]) -> set[str]:
        types = [_AFTER_THE_NOUN.split(value)[0] for key, value in aspects if canonical_key(key) == TYPE_KEY]
        return {noun for name in types for noun in scoring_tokens(name, self.language)[-1:]}

    def _calibrated(self) -> Self:
        """Return the index with the weights and the threshold that searching for its own examples suggests."""
        rows = np.unique(np.linspace(0, len(self.examples) - 1, MAX_QUERIES).astype(int))
        signals = self._signals(self.pictures[rows], [self.examples[row].aspects for row in rows])
        phrases = list(map(_words_and_pairs, self.description_words))
        likeness = TfidfIndex(phrases).cosines([phrases[row] for row in rows])
        is_itself = rows[:, None] == np.arange(len(self.examples))

        weights = _fit_weights(*map(torch.from_numpy, (signals, likeness, is_itself)))
        nearest = np.where(is_itself, 0, signals @ weights).max(1)
        return replace(self, weights=weights, min_similarity=float(np.quantile(nearest, SHARE_WITHOUT_PEER)))


def _fit_weights(signals: Tensor, likeness: Tensor, is_itself: Tensor) -> list[float]:
    """Maximise how well each query's description matches that of a neighbour that a softmax draws."""
    prior = torch.zeros(signals.size(-1))
    prior[: len(PRIOR_WEIGHTS)] = torch.tensor(PRIOR_WEIGHTS)
    weights = prior.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([weights], max_iter=FITTING_STEPS, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        chances = (signals @ weights).masked_fill(is_itself, torch.finfo(torch.float32).min).softmax(1)
        expected_likeness = (chances * likeness.square()).sum(1)
        penalty = PRIOR_STRENGTH * (weights - prior).square().sum()
        loss = (penalty - (expected_likeness + MIN_LIKENESS).log().sum()) / len(signals)
        loss.backward()
        return loss

    optimizer.step(closure)
    return weights.tolist()


def _words_and_pairs(words: list[str]) -> list[str]:
    return [*words, *map(" ".join, pairwise(words))]


def _standardisation(features: Sequence[Features], frame_dim: int) -> tuple[Array, Array]:
    """Return the mean and the inverse deviation of the products' mean frames."""
    frames = [rows[:, :frame_dim].mean(0, dtype=np.float32) for rows in features if rows.size]
    if not frames:
        return np.zeros(frame_dim, np.float32), np.zeros(frame_dim, np.float32)
    deviation = np.std(frames, 0)
    return np.mean(frames, 0), 1 / np.maximum(deviation, MIN_DEVIATION * deviation.mean() or 1)


def _picture_vector(features: Features, mean: Array, scale: Array) -> Array:
    if not features.size:
        return np.zeros_like(mean)
    return unit((features[:, : len(mean)].mean(0, dtype=np.float32) - mean) * scale)
