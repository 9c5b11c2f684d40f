"""What captions say: which aspects, how variously, and whether training held the answer already."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from poet.evaluation.metrics import Corpus
from poet.settings import Language
from poet.text.aspects import Aspect
from poet.text.tokens import scoring_tokens

NEAR_DUPLICATE = 0.9  # the cosine of two descriptions' sets of words
ROWS_AT_ONCE = 512


def aspect_mentions(corpus: Corpus, aspects: Sequence[Sequence[Aspect]], language: Language) -> list[tuple[int, int]]:
    """For each item: how many of the aspect values that a reference names the caption names, and of how many.

    Values that no reference names are left out, as a seller also lists colours that are not in the video.
    """

    def searchable(line: str) -> str:  # Chinese is matched across word boundaries
        return line.replace(" ", "") if language == "zh" else f" {line} "

    counts = []
    for i, listed in enumerate(aspects):
        values = {searchable(" ".join(scoring_tokens(aspect.value, language))) for aspect in listed}
        wanted = [v for v in values if v.strip() and any(v in searchable(text) for text in corpus.references[i])]
        counts.append((sum(value in searchable(corpus.captions[i][0]) for value in wanted), len(wanted)))
    return counts


def distinct_ngrams(corpus: Corpus, n: int) -> int:
    """Over all captions, taken within each."""
    captions = (caption.split() for (caption,) in corpus.captions.values())
    return len({tuple(words[i : i + n]) for words in captions for i in range(len(words) - n + 1)})


def novel_rows(references: Sequence[Sequence[str]], training: Sequence[str], language: Language) -> NDArray[np.bool_]:
    """Whether none of an item's references has a near-duplicate among the training descriptions."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(analyzer=lambda text: scoring_tokens(text, language), binary=True, use_idf=False)
    vectors = vectorizer.fit_transform([*training, *(text for texts in references for text in texts)])
    seen, asked = vectors[: len(training)].T.tocsr(), vectors[len(training) :]
    spans = range(0, asked.shape[0], ROWS_AT_ONCE)
    closest = np.concatenate([(asked[i : i + ROWS_AT_ONCE] @ seen).max(1).toarray().ravel() for i in spans])
    starts = np.cumsum([0, *map(len, references)])[:-1]
    return np.maximum.reduceat(closest, starts) < NEAR_DUPLICATE
