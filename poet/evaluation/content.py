"""Measures of what captions say: the aspects that they name, their variety, their novelty and their faults."""

from collections.abc import Sequence
from itertools import chain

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

NEAR_DUPLICATE = 0.9  # the cosine of two descriptions' sets of words
ROWS_AT_ONCE = 512

# The settings of `AspectTagger`.
SEED_WORDS = {
    "appearance": ("简约", "美观", "优雅", "美"),
    "texture": ("柔软", "细腻", "天然", "舒服"),
    "function": ("方便", "耐用", "健康", "结实"),
}
MIN_DESCRIPTIONS = 2000
COMMON_ADJECTIVES = 5000
CLEAR_SHARE = 0.8  # of an adjective's similarity to all labels, which one label must exceed
WORD2VEC_WORDS = 5_000_000  # word2vec makes as many passes as it takes to read this many, within the bounds below
WORD2VEC_MIN_EPOCHS = 5
WORD2VEC_MAX_EPOCHS = 30


def aspect_mentions(corpus: Corpus, aspects: Sequence[Sequence[Aspect]], language: Language) -> list[tuple[int, int]]:
    """Return, for each item, how many expected aspect values the caption names, and how many are expected.

    A value is expected if a reference names it, because a seller also lists colours that are not in the video.
    """

    def searchable(line: str) -> str:  # Chinese is matched across word boundaries
        return line.replace(" ", "") if language == "zh" else f" {line} "

    counts = []
    for number, item_aspects in enumerate(aspects):
        caption = searchable(corpus.captions[number][0])
        references = [searchable(line) for line in corpus.references[number]]
        values = {searchable(" ".join(scoring_tokens(aspect.value, language))) for aspect in item_aspects}
        expected = [value for value in values if value.strip() and any(value in text for text in references)]
        named = sum(value in caption for value in expected)
        counts.append((named, len(expected)))
    return counts


def distinct_ngrams(corpus: Corpus, n: int) -> int:
    """Return the number of different n-grams in all captions. None crosses from one caption into the next."""
    ngrams: set[tuple[str, ...]] = set()
    for (caption,) in corpus.captions.values():
        words = caption.split()
        ngrams.update(tuple(words[start : start + n]) for start in range(len(words) - n + 1))
    return len(ngrams)


def novel_rows(references: Sequence[Sequence[str]], training: Sequence[str], language: Language) -> NDArray[np.bool_]:
    """Return, for each item, whether none of its references has a near-duplicate among the training descriptions."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(analyzer=lambda text: scoring_tokens(text, language), binary=True, use_idf=False)
    vectors = vectorizer.fit_transform([*training, *chain.from_iterable(references)])
    training_columns = vectors[: len(training)].T.tocsr()
    reference_rows = vectors[len(training) :]

    highest_cosines = []
    for start in range(0, reference_rows.shape[0], ROWS_AT_ONCE):
        cosines = reference_rows[start : start + ROWS_AT_ONCE] @ training_columns
        highest_cosines.append(cosines.max(1).toarray().ravel())
    first_references = np.cumsum([0, *map(len, references)])[:-1]
    return np.maximum.reduceat(np.concatenate(highest_cosines), first_references) < NEAR_DUPLICATE


def add_fault_rates(
    scores: Scores, captions: Sequence[str], items: Sequence[Item], lexicon: Lexicon, tokenizer: Tokenizer
) -> None:
    """Add the shares of captions that the guard would have to repair: `malformed` and `unfaithful`.

    `unfaithful_references` is the share of references in which the same check finds an unsupported claim.
    """
    has_full_stops = bool(lexicon.full_stop) and tokenizer.keep_stop_words
    scores.add_ratio("malformed", [is_malformed(caption, has_full_stops) for caption in captions])
    if not any(item.aspects for item in items):
        scores.not_computed["unfaithful"] = "the rows have no aspects"
        return

    unfaithful_captions = []
    unfaithful_references = []
    for caption, item in zip(captions, items, strict=True):
        find_claims = lexicon.claim_checker(item.aspects)
        unfaithful_captions.append(bool(find_claims(caption)))
        unfaithful_references.append(sum(bool(find_claims(text)) for text in item.descriptions))
    scores.add_ratio("unfaithful", unfaithful_captions)
    scores.add_ratio("unfaithful_references", unfaithful_references, [len(item.descriptions) for item in items])


class TaggerUnavailable(Exception):
    """An `AspectTagger` cannot be trained on these descriptions. The message says why."""


class AspectTagger:
    """KOBE's aspect tagger (Chen et al., KDD 2019): is a Chinese text about appearance, texture or function?

    Word2vec is trained on the descriptions. Common adjectives join the label whose seed words they clearly lie
    nearest to, and a text takes the label nearest to its mean word. Adjectives are those of jieba's dictionary.
    """

    def __init__(self, descriptions: Sequence[str], language: Language) -> None:
        """Train on a data set's descriptions, or raise TaggerUnavailable."""
        if language != "zh":
            raise TaggerUnavailable("its seed words are Chinese")
        if len(descriptions) < MIN_DESCRIPTIONS:
            raise TaggerUnavailable(f"its word vectors need {MIN_DESCRIPTIONS:,} training descriptions")
        from gensim.models import Word2Vec

        sentences = [scoring_tokens(text, "zh") for text in descriptions]
        word_count = max(1, sum(map(len, sentences)))
        epochs = min(WORD2VEC_MAX_EPOCHS, max(WORD2VEC_MIN_EPOCHS, WORD2VEC_WORDS // word_count))
        self.word_vectors = Word2Vec(sentences, min_count=3, epochs=epochs, workers=1, seed=0).wv

        label_words = self._add_adjectives(self._known_seed_words())
        means = [self.word_vectors.get_mean_vector(words, post_normalize=True) for words in label_words]
        self.label_vectors = np.stack(means)

    def label(self, text: str) -> str | None:
        """Return the text's label, or None if none of its words is known."""
        words = [word for word in scoring_tokens(text, "zh") if word in self.word_vectors]
        if not words:
            return None
        similarities = self.label_vectors @ self.word_vectors.get_mean_vector(words)
        return list(SEED_WORDS)[similarities.argmax()]

    def agreement(self, captions: Sequence[str], references: Sequence[Sequence[str]]) -> list[float]:
        """Return, for each caption, the share of its references that get its label."""
        shares = []
        for caption, texts in zip(captions, references, strict=True):
            label = self.label(caption)
            agreeing = 0 if label is None else sum(self.label(text) == label for text in texts)
            shares.append(agreeing / len(texts))
        return shares

    def _known_seed_words(self) -> list[list[str]]:
        seeds = []
        for label, words in SEED_WORDS.items():
            known = [word for word in words if word in self.word_vectors]
            if not known:
                raise TaggerUnavailable(f"the training descriptions hold no seed word for {label}")
            seeds.append(known)
        return seeds

    def _add_adjectives(self, seeds: list[list[str]]) -> list[list[str]]:
        """Return each label's seed words, followed by the common adjectives that clearly belong to it."""
        adjectives = _dictionary_adjectives()
        by_frequency = [word for word in self.word_vectors.index_to_key if word in adjectives]
        label_words = [list(words) for words in seeds]
        for adjective in by_frequency[:COMMON_ADJECTIVES]:
            similarities = np.array([self._highest_similarity(adjective, words) for words in seeds]).clip(min=0)
            is_clear = similarities.max() > CLEAR_SHARE * similarities.sum()
            nearest_label = label_words[similarities.argmax()]
            if is_clear and adjective not in nearest_label:
                nearest_label.append(adjective)
        return label_words

    def _highest_similarity(self, word: str, others: list[str]) -> float:
        return max(self.word_vectors.similarity(word, other) for other in others)


def _dictionary_adjectives() -> set[str]:
    with jieba().dt.get_dict_file() as dictionary:
        entries = map(bytes.split, dictionary)
        return {word.decode() for word, _, part_of_speech in entries if part_of_speech.startswith(b"a")}
