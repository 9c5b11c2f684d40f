"""BLEU, METEOR, ROUGE-L and CIDEr as pycocoevalcap defines them, times 100.

Each metric is kept as counts for every item. The score of any subset or resample follows from the counts' sums.
Training imports this file, so it must not import the guard: an edit there would retrain every model.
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
from poet.evaluation.meteor import has_java, meteor_counts, meteor_score
from poet.evaluation.ngrams import MAX_ORDER, DocumentFrequencies, Overlap, overlap, rouge_l
from poet.settings import Language
from poet.text.segmentation import scoring_tokens

METRICS = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "METEOR", "ROUGE_L", "CIDEr")
MIN_ITEMS_FOR_CIDER = 20  # CIDEr weighs n-grams by their rarity among the items scored, which few items cannot tell
METEOR_FIELD_SEPARATOR = "|||"
# pycocoevalcap adds these to BLEU's fractions, so as never to divide by zero.
NUMERATOR_EPSILON = 1e-15
DENOMINATOR_EPSILON = 1e-9

Floats = NDArray[np.float64]
TokenIds = list[int]
Vocabulary = defaultdict[str, int]


class Corpus(NamedTuple):
    """Texts as pycocoevalcap takes them: by item number, with tokens joined by spaces. An item has one caption."""

    references: dict[int, list[str]]
    captions: dict[int, list[str]]


@dataclass
class Scores:
    """The per-item counts of several metrics, and the reasons why others are missing."""

    counts: dict[str, Floats] = field(default_factory=dict)  # by metric, with a row for each item
    not_computed: dict[str, str] = field(default_factory=dict)  # the reason, by metric

    def save(self, path: Path) -> None:
        """Write the counts as an .npz file. The reasons are not stored."""
        np.savez(path, allow_pickle=False, **self.counts)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the counts that `save` wrote."""
        with np.load(path) as stored:
            return cls(dict(stored))

    def add_ratio(self, name: str, numerators: ArrayLike, denominators: ArrayLike = 1) -> None:
        """Add a metric that is the sum of the numerators over the sum of the denominators: by default, a mean."""
        self.counts[name] = np.column_stack(np.broadcast_arrays(numerators, denominators)).astype(float)

    def add_prefixed(self, prefix: str, other: "Scores") -> None:
        """Add the other's metrics, each as PREFIX/NAME."""
        self.counts |= {f"{prefix}/{name}": counts for name, counts in other.counts.items()}

    def weighted(self, weights: Floats) -> dict[str, Floats]:
        """Return every score when item i counts `weights[..., i]` times."""
        scores: dict[str, Floats] = {}
        for name, counts in self.counts.items():
            totals = weights @ counts
            if name.endswith("BLEU"):
                scores |= {f"{name}-{order}": value for order, value in enumerate(_bleu_scores(totals), 1)}
            elif name.endswith("METEOR"):
                scores[name] = meteor_score(totals)
            else:
                scores[name] = totals[..., 0] / totals[..., 1].clip(min=1)
        return {name: 100 * value for name, value in scores.items()}

    @property
    def values(self) -> dict[str, float]:
        """Every score, over all items."""
        once_each = np.ones(len(self.counts["BLEU"]))
        return {name: float(value) for name, value in self.weighted(once_each).items()}

    def format_lines(self) -> list[str]:
        """Return a line to print for each of `METRICS`: its score, or why it has none."""
        shown = {name: f"{value:.2f}" for name, value in self.values.items()}
        shown |= {name: f"not computed: {reason}" for name, reason in self.not_computed.items()}
        return [f"{name:<8} {shown[name]}" for name in METRICS]


def tokenize_corpus(
    captions: Sequence[str], references: Sequence[Sequence[str]], language: Language | Literal["none"]
) -> Corpus:
    """Tokenize each item's caption and references. Raises PoetError if there is nothing to score."""

    def to_line(text: str) -> str:
        return " ".join(scoring_tokens(text.replace(METEOR_FIELD_SEPARATOR, " "), language))

    if not captions:
        raise PoetError("there are no captions to score")
    corpus = Corpus({}, {})
    for number, (caption, texts) in enumerate(zip(captions, references, strict=True)):
        corpus.references[number] = [to_line(text) for text in texts]
        corpus.captions[number] = [to_line(caption)]
    if not any(any(lines) for lines in corpus.references.values()):
        raise PoetError(f"the references hold no words in the language {language!r}")
    return corpus


def score(corpus: Corpus, with_meteor: bool = True) -> Scores:
    """Return BLEU, METEOR, ROUGE-L and CIDEr. METEOR needs Java, and CIDEr needs two items."""
    captions, references = _to_ids(corpus)
    matches = overlap(captions, references)
    scores = Scores({"BLEU": _bleu_counts(captions, references, matches)})

    if with_meteor and has_java():
        pairs = [(corpus.captions[number][0], texts) for number, texts in corpus.references.items()]
        scores.counts["METEOR"] = meteor_counts(pairs)
    elif with_meteor:
        scores.not_computed["METEOR"] = "it needs Java; install a runtime such as default-jre-headless"

    scores.add_ratio("ROUGE_L", list(map(rouge_l, captions, references)))

    if len(captions) > 1:
        scores.add_ratio("CIDEr", matches.final_cider())
    else:
        scores.not_computed["CIDEr"] = "it is always 0 for a single item"
    return scores


def cider(corpus: Corpus) -> float:
    """Return CIDEr alone, which is quicker than `score`."""
    captions, references = _to_ids(corpus)
    return 100 * float(overlap(captions, references).final_cider().mean())


def cider_by_item(corpus: Corpus, background: Corpus | None = None) -> Floats:
    """Return each item's CIDEr. With a background, n-grams are weighed by their rarity among its references."""
    vocabulary: Vocabulary = defaultdict(count().__next__)
    captions, references = _to_ids(corpus, vocabulary)
    frequencies = DocumentFrequencies.from_references(_to_ids(background, vocabulary)[1]) if background else None
    return 100 * overlap(captions, references, frequencies).final_cider()


def _to_ids(corpus: Corpus, vocabulary: Vocabulary | None = None) -> tuple[list[TokenIds], list[list[TokenIds]]]:
    """Return the captions and the references, with tokens numbered as they first appear."""
    if vocabulary is None:
        vocabulary = defaultdict(count().__next__)
    id_of = vocabulary.__getitem__

    def encode(line: str) -> TokenIds:
        return list(map(id_of, line.split()))

    captions = [encode(caption) for (caption,) in corpus.captions.values()]
    references = [list(map(encode, lines)) for lines in corpus.references.values()]
    return captions, references


def _bleu_counts(captions: list[TokenIds], references: list[list[TokenIds]], matches: Overlap) -> Floats:
    """Return, for each item: matched n-grams by order, all n-grams by order, its length and its closest reference's."""
    lengths = np.array([len(caption) for caption in captions])
    ngrams = (lengths[:, None] - np.arange(MAX_ORDER)).clip(min=0)
    reference_lengths = list(map(_closest_length, captions, references))
    return np.column_stack([matches.matched_ngrams(), ngrams, lengths, reference_lengths]).astype(float)


def _closest_length(caption: TokenIds, references: list[TokenIds]) -> int:
    """Return the reference length that is nearest to the caption's. The shorter wins a tie."""
    _, length = min((abs(len(reference) - len(caption)), len(reference)) for reference in references)
    return length


def _bleu_scores(totals: Floats) -> list[Floats]:
    """Return BLEU-1 to BLEU-4 for sums of `_bleu_counts`."""
    matched = totals[..., :MAX_ORDER] + NUMERATOR_EPSILON
    ngrams = totals[..., MAX_ORDER : 2 * MAX_ORDER] + DENOMINATOR_EPSILON
    length = totals[..., -2] + NUMERATOR_EPSILON
    reference_length = totals[..., -1] + DENOMINATOR_EPSILON

    precision_products = np.cumprod(matched / ngrams, -1)
    brevity_penalty = np.exp(np.minimum(0, 1 - reference_length / length))
    return [brevity_penalty * precision_products[..., order - 1] ** (1 / order) for order in range(1, MAX_ORDER + 1)]
