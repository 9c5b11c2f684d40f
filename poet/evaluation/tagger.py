"""KOBE's aspect tagger (Chen et al., KDD 2019): is a Chinese text about appearance, texture or function?

Word2vec is trained on the descriptions. Common adjectives join the label whose seed words they clearly lie
nearest to, and a text takes the label nearest to its mean word. Adjectives are those of jieba's dictionary.
"""

from collections.abc import Sequence

import numpy as np

from poet.settings import Language
from poet.text.tokens import jieba, scoring_tokens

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
