"""Trains the detector from a catalogue's own descriptions and aspects. It needs no labels."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from poet.catalog.items import Item
from poet.details.detector import DetailProbes, Detector, encode_aspects, join_aspects
from poet.details.mentions import head_of
from poet.details.mining import Description, mine_vocabulary
from poet.details.ngrams import ngrams
from poet.details.probes import NO, YES, Questions, fit_probes
from poet.details.views import Array, ProductSpace, unit
from poet.details.vocabulary import DetailVocabulary, key_of
from poet.features.store import FeatureStore
from poet.settings import Language
from poet.text.segmentation import tokenize

MAX_PRODUCTS = 20_000
QUESTIONS_AT_ONCE = 512  # which bounds the memory
FEW_EXAMPLES = 30  # with more, the text tower adds nothing
MAX_ZERO_SHOT_WORDS = 384

PhraseEmbedder = Callable[[Sequence[str]], Array | None]
Mentions = dict[str, NDArray[np.bool_]]  # for each detail, which products mention it


def fit_detector(
    items: Sequence[Item], store: FeatureStore, language: Language, embed_phrases: PhraseEmbedder
) -> Detector:
    """Return a detector for the training items. `embed_phrases` is the backbone's text tower, or returns None."""
    # A probe's calibration leaves one product out, which tells nothing if its twin stays in.
    distinct = list({tuple(item.descriptions): item for item in items}.values())
    items = distinct[:: math.ceil(len(distinct) / MAX_PRODUCTS)]
    descriptions = [Description(_tokens(item, language), item.aspects) for item in items]
    vocabulary = mine_vocabulary(descriptions, language)

    features = [store[item.id] for item in items]
    aspects = np.stack([encode_aspects(item.aspects, vocabulary) for item in items])
    space = ProductSpace.fit(features, aspects, store.layout.frame_dim)
    vectors = np.stack(
        [space.embed(space.view_weights(rows, listed) @ rows) for rows, listed in zip(features, aspects, strict=True)]
    )

    mentions = _find_mentions(descriptions, vocabulary)
    zero_shot = _zero_shot_directions(mentions, vocabulary, space, embed_phrases)

    def fit_details(inputs: Array) -> DetailProbes:
        return DetailProbes(
            mentioned=fit_probes(inputs, list(_is_it_mentioned(mentions)), zero_shot),
            preferred=fit_probes(inputs, list(_is_it_preferred(mentions, vocabulary)), {}),
        )

    return Detector(
        vocabulary,
        space,
        with_aspects=fit_details(join_aspects(vectors, aspects)),
        without_aspects=fit_details(vectors),
        listed=fit_probes(vectors, list(_is_it_listed(aspects > 0, vocabulary)), {}),
        ngrams=frozenset(ngram for description in descriptions for ngram in ngrams(description.tokens)),
    )


def _tokens(item: Item, language: Language) -> list[str]:
    return tokenize(" . ".join(item.descriptions), language)


def _find_mentions(descriptions: Sequence[Description], vocabulary: DetailVocabulary) -> Mentions:
    mentions = {name: np.zeros(len(descriptions), bool) for name in vocabulary.labels}
    for row, description in enumerate(descriptions):
        for mention in vocabulary.mentions(description.tokens):
            if mention.name in mentions:
                mentions[mention.name][row] = True
    return mentions


def _zero_shot_directions(
    mentions: Mentions, vocabulary: DetailVocabulary, space: ProductSpace, embed_phrases: PhraseEmbedder
) -> dict[str, Array]:
    """Return, for the rare words, where the text tower expects their pictures to lie."""
    rare = [name for name, found in mentions.items() if found.sum() < FEW_EXAMPLES and vocabulary.is_one_word(name)]
    rare = rare[:MAX_ZERO_SHOT_WORDS]
    embeddings = embed_phrases([vocabulary.labels[name] for name in rare])
    if embeddings is None:
        return {}
    embeddings = unit(embeddings)
    directions = (embeddings - embeddings.mean(0)) / space.scale[: space.frame_dim]
    return dict(zip(rare, directions, strict=True))


def _is_it_mentioned(mentions: Mentions) -> Iterator[Questions]:
    names = list(mentions)
    for start in range(0, len(names), QUESTIONS_AT_ONCE):
        chunk = names[start : start + QUESTIONS_AT_ONCE]
        is_yes = np.column_stack([mentions[name] for name in chunk])
        yield _questions(chunk, is_yes, is_no=~is_yes)


def _is_it_preferred(mentions: Mentions, vocabulary: DetailVocabulary) -> Iterator[Questions]:
    """Silence is no answer here: most descriptions of a round neck never mention it."""
    for names in _grouped(vocabulary.rivals, head_of):
        is_yes = np.column_stack([mentions[name] for name in names])
        has_rival = [np.any([mentions[rival] for rival in vocabulary.rivals[name]], axis=0) for name in names]
        yield _questions(names, is_yes, is_no=np.column_stack(has_rival) & ~is_yes)._replace(are_rivals=True)


def _is_it_listed(is_listed: NDArray[np.bool_], vocabulary: DetailVocabulary) -> Iterator[Questions]:
    """Only a product that lists some value under a key answers for that key's values."""
    columns = dict(zip(vocabulary.aspects, is_listed.T, strict=True))
    for names in _grouped(columns, key_of):
        is_yes = np.column_stack([columns[name] for name in names])
        yield _questions(names, is_yes, is_no=is_yes.any(1, keepdims=True) & ~is_yes)


def _grouped(names: Iterable[str], key: Callable[[str], str]) -> Iterable[list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return groups.values()


def _questions(names: Sequence[str], is_yes: NDArray[np.bool_], is_no: NDArray[np.bool_]) -> Questions:
    answers = np.select([is_yes, is_no], [YES, NO]).astype(np.int8)
    rows = np.flatnonzero(answers.any(1))
    return Questions(names, rows, answers[rows])
