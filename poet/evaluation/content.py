"""Measures of what captions say: aspects, variety, novelty and faults."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from poet.catalog.items import Item
from poet.evaluation.metrics import Corpus, Scores
from poet.guard.constraints import is_malformed
from poet.guard.lexicon import Lexicon
from poet.settings import Language
from poet.text.aspects import Aspect
from poet.text.segmentation import jieba, scoring_tokens
from poet.text.tokenizer import Tokenizer

# What captions say: which aspects, how variously, and whether training held the answer already.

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


# What the guard would have to put right, as measures.


def add_faults(
    scores: Scores, captions: Sequence[str], items: Sequence[Item], lexicon: Lexicon, tokenizer: Tokenizer
) -> None:
    has_full_stops = bool(lexicon.full_stop) and tokenizer.keep_stop_words
    scores.add_ratio("malformed", [is_malformed(caption, has_full_stops) for caption in captions])
    if not any(item.aspects for item in items):
        scores.not_computed["unfaithful"] = "the rows have no aspects"
        return
    judges = [lexicon.claim_checker(item.aspects) for item in items]
    scores.add_ratio(
        "unfaithful", [bool(claim_checker(text)) for claim_checker, text in zip(judges, captions, strict=True)]
    )
    flagged = [
        sum(bool(claim_checker(text)) for text in item.descriptions)
        for claim_checker, item in zip(judges, items, strict=True)
    ]
    scores.add_ratio("unfaithful_references", flagged, [len(item.descriptions) for item in items])


# KOBE's aspect tagger (Chen et al., KDD 2019): is a Chinese text about appearance, texture or function?
#
# Word2vec is trained on the descriptions. Common adjectives join the label whose seed words they clearly lie
# nearest to, and a text takes the label nearest to its mean word. Adjectives are those of jieba's dictionary.

SEEDS = {
    "appearance": ("简约", "美观", "优雅", "美"),
    "texture": ("柔软", "细腻", "天然", "舒服"),
    "function": ("方便", "耐用", "健康", "结实"),
}
MIN_DESCRIPTIONS = 2000
COMMON_ADJECTIVES, CLEAR_SHARE = 5000, 0.8
WORDS_READ = 5_000_000  # word2vec makes as many passes as reach this, and five at least


class TaggerUnavailable(Exception):
    """The message says why."""


class AspectTagger:
    def __init__(self, descriptions: Sequence[str], language: Language) -> None:
        if language != "zh":
            raise TaggerUnavailable("its seed words are Chinese")
        if len(descriptions) < MIN_DESCRIPTIONS:
            raise TaggerUnavailable(f"its word vectors need {MIN_DESCRIPTIONS:,} training descriptions")
        from gensim.models import Word2Vec

        sentences = [scoring_tokens(text, "zh") for text in descriptions]
        passes = min(30, max(5, WORDS_READ // max(1, sum(map(len, sentences)))))
        self.vectors = vectors = Word2Vec(sentences, min_count=3, epochs=passes, workers=1, seed=0).wv
        seeds = [[word for word in words if word in vectors] for words in SEEDS.values()]
        if lacking := [label for label, words in zip(SEEDS, seeds, strict=True) if not words]:
            raise TaggerUnavailable(f"the training descriptions hold no seed word for {lacking[0]}")
        members, adjectives = [list(words) for words in seeds], _adjectives()
        for word in [word for word in vectors.index_to_key if word in adjectives][:COMMON_ADJECTIVES]:
            likeness = np.array([max(vectors.similarity(word, seed) for seed in words) for words in seeds]).clip(min=0)
            if likeness.max() > CLEAR_SHARE * likeness.sum() and word not in members[likeness.argmax()]:
                members[likeness.argmax()].append(word)
        self.labels = np.stack([vectors.get_mean_vector(words, post_normalize=True) for words in members])

    def label(self, text: str) -> str | None:
        if not (words := [word for word in scoring_tokens(text, "zh") if word in self.vectors]):
            return None
        return list(SEEDS)[(self.labels @ self.vectors.get_mean_vector(words)).argmax()]

    def agreement(self, captions: Sequence[str], references: Sequence[Sequence[str]]) -> list[float]:
        """For each caption, the share of its references that get its label."""
        return [
            sum(label is not None and label == self.label(text) for text in texts) / len(texts)
            for label, texts in zip(map(self.label, captions), references, strict=True)
        ]


def _adjectives() -> set[str]:
    with jieba().dt.get_dict_file() as dictionary:
        return {word.decode() for word, _, kind in map(bytes.split, dictionary) if kind.startswith(b"a")}
