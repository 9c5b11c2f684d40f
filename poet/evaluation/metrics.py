"""Scores as pycocoevalcap defines them, times 100.

Each is kept as counts for every item, from whose sums the score of any subset or resample follows.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from poet.errors import PoetError
from poet.evaluation.meteor import has_java, meteor, meteor_counts
from poet.evaluation.ngrams import ORDERS, overlap, rouge_l
from poet.settings import Language
from poet.text.segmentation import scoring_tokens

Floats = NDArray[np.float64]

METRICS = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "METEOR", "ROUGE_L", "CIDEr")
# CIDEr weighs n-grams by their rarity among the items scored, which few items cannot tell.
MIN_ITEMS_FOR_CIDER = 20


class Corpus(NamedTuple):
    """Tokens joined by spaces, by item number, as pycocoevalcap takes them."""

    references: dict[int, list[str]]
    captions: dict[int, list[str]]


@dataclass
class Scores:
    counts: dict[str, Floats] = field(default_factory=dict)  # a row for each item
    not_computed: dict[str, str] = field(default_factory=dict)  # with the reason

    def save(self, path: Path) -> None:
        np.savez(path, allow_pickle=False, **self.counts)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            return cls(dict(stored))

    def add_ratio(self, name: str, numerators: ArrayLike, denominators: ArrayLike = 1) -> None:
        self.counts[name] = np.column_stack(np.broadcast_arrays(numerators, denominators)).astype(float)

    def include(self, prefix: str, other: "Scores") -> None:
        self.counts |= {f"{prefix}/{name}": counts for name, counts in other.counts.items()}

    def weighted(self, weights: Floats) -> dict[str, Floats]:
        """Every score when item i counts weights[..., i] times."""
        scores: dict[str, Floats] = {}
        for name, counts in self.counts.items():
            totals = weights @ counts
            if name.endswith("BLEU"):
                scores |= {f"{name}-{n}": value for n, value in enumerate(_bleu(totals), 1)}
            elif name.endswith("METEOR"):
                scores[name] = meteor(totals)
            else:
                scores[name] = totals[..., 0] / totals[..., 1].clip(min=1)
        return {name: 100 * value for name, value in scores.items()}

    @property
    def values(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.weighted(np.ones(len(self.counts["BLEU"]))).items()}

    def lines(self) -> list[str]:
        shown = {name: f"{value:.2f}" for name, value in self.values.items()}
        shown |= {name: f"not computed: {reason}" for name, reason in self.not_computed.items()}
        return [f"{name:<8} {shown[name]}" for name in METRICS]


def tokenized(
    captions: Sequence[str], references: Sequence[Sequence[str]], language: Language | Literal["none"]
) -> Corpus:
    def line(text: str) -> str:
        return " ".join(scoring_tokens(text.replace("|||", " "), language))  # METEOR's field separator

    if not captions:
        raise PoetError("there are no captions to score")
    pairs = dict(enumerate(zip(captions, references, strict=True)))
    corpus = Corpus(
        {i: [line(text) for text in texts] for i, (_, texts) in pairs.items()},
        {i: [line(caption)] for i, (caption, _) in pairs.items()},
    )
    if not any(map(any, corpus.references.values())):
        raise PoetError(f"the references hold no words in the language {language!r}")
    return corpus


def ranking_metric(items: int) -> str:
    """What models are compared on. Their losses cannot be, since vocabularies differ."""
    return "CIDEr" if items >= MIN_ITEMS_FOR_CIDER else "ROUGE_L"


def _as_ids(corpus: Corpus) -> tuple[list[list[int]], list[list[list[int]]]]:
    id_of = defaultdict[str, int](count().__next__).__getitem__
    captions = [list(map(id_of, caption.split())) for (caption,) in corpus.captions.values()]
    return captions, [[list(map(id_of, text.split())) for text in texts] for texts in corpus.references.values()]


def cider(corpus: Corpus) -> float:
    return 100 * float(overlap(*_as_ids(corpus)).final_cider().mean())


def score(corpus: Corpus, with_meteor: bool = True) -> Scores:
    captions, references = _as_ids(corpus)
    found, lengths = overlap(captions, references), np.array(list(map(len, captions)))
    closest = [
        min((abs(len(text) - n), len(text)) for text in texts)[1]
        for n, texts in zip(lengths.tolist(), references, strict=True)
    ]
    guesses = (lengths[:, None] - np.arange(ORDERS)).clip(min=0)
    scores = Scores({"BLEU": np.column_stack([found.totals(found.matched), guesses, lengths, closest]).astype(float)})
    if with_meteor and has_java():
        scores.counts["METEOR"] = meteor_counts(
            [(corpus.captions[i][0], texts) for i, texts in corpus.references.items()]
        )
    elif with_meteor:
        scores.not_computed["METEOR"] = "it needs Java; install a runtime such as default-jre-headless"
    scores.add_ratio("ROUGE_L", list(map(rouge_l, captions, references)))
    if len(captions) > 1:
        scores.add_ratio("CIDEr", found.final_cider())
    else:
        scores.not_computed["CIDEr"] = "it is always 0 for a single item"
    return scores


def _bleu(totals: Floats) -> list[Floats]:
    tiny, small = 1e-15, 1e-9  # pycocoevalcap's guards against dividing by zero
    precisions = np.cumprod((totals[..., :4] + tiny) / (totals[..., 4:8] + small), -1)
    brevity = np.exp(np.minimum(0, 1 - (totals[..., 9] + small) / (totals[..., 8] + tiny)))
    return [brevity * precisions[..., n - 1] ** (1 / n) for n in range(1, 5)]
