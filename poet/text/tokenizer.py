"""The `Tokenizer`, which turns descriptions and aspects into ids, and ids into text."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, combinations, pairwise
from typing import ClassVar, NamedTuple, Self

from poet.errors import PoetError
from poet.settings import Language, Text
from poet.text.aspects import Aspect, fold, parse_aspects
from poet.text.segmentation import (
    SENTENCE_BREAKS,
    SENTENCE_ENDS,
    detokenize,
    is_word,
    learn_spellings,
    stop_words,
    tokenize,
    truncate_at_sentence,
)
from poet.text.special import EOS, PAD, SOS, SPECIAL_WORDS, UNK, UNKNOWN
from poet.text.terms import canonical_key, normalise, to_simplified
from poet.utils.files import Record

MAX_ASPECT_WORDS = 128  # for one product
FORMS_PER_WORD = 8  # the ids that count as saying one aspect word
MAX_TEXTS_FOR_SPELLINGS = 20_000
LENGTH_QUANTILE = 0.99  # of the descriptions' lengths, which is the automatic `max_words`
MIN_COUNT_DIVISOR = 18  # the automatic `min_count` is 1 for a few hundred descriptions, 3 for 3,000 and 10 for 30,000
MAX_TRADITIONAL_SHARE = 1 / 20  # of the words in a vocabulary that counts as Simplified


class EncodedAspects(NamedTuple):
    """One product's aspects as ids: whole, and word by word."""

    ids: list[int]  # of the aspects that have a learned vector
    words: list[int]  # the id of each word in the aspects' values
    word_keys: list[int]  # for each word, the id of its aspect's key
    word_aspects: list[int]  # for each word, the id of its aspect
    word_forms: list[list[int]]  # for each word, FORMS ids that say it: its own, and those of words that contain it
    new_words: list[str]  # outside the vocabulary; for this product their ids follow the vocabulary's last


@dataclass(frozen=True)
class Tokenizer(Record):
    """The vocabularies of words, aspects and aspect keys, with the text settings that they were fitted under.

    An entry's position is its id. Words are looked up in lower case and written in their commonest spelling.
    Where a method takes `new_words`, they extend the vocabulary for one product, as in `EncodedAspects`.
    """

    format: ClassVar[int] = 2

    language: Language
    max_words: int
    max_aspects: int
    keep_stop_words: bool
    words: list[str]
    aspects: list[str]
    aspect_keys: list[str]
    spellings: dict[str, str] = field(default_factory=dict)  # for `detokenize`; format 1 has none

    @classmethod
    def fit(
        cls, descriptions: Sequence[str], aspects: Sequence[Sequence[Aspect]], language: Language, text: Text
    ) -> Self:
        """Build the vocabularies from the training split. Raises PoetError if no word is frequent enough."""
        captions = [caption_tokens(description, language, text.keep_stop_words) for description in descriptions]
        max_words = _auto_max_words(captions) if text.max_words == "auto" else text.max_words
        min_count = _auto_min_count(captions) if text.min_count == "auto" else text.min_count

        all_words = (token.lower() for token in chain.from_iterable(captions) if token != UNKNOWN)
        words = _most_frequent(all_words, min_count)
        if not words:
            raise PoetError(f"no word of the training split occurs {min_count} times; lower text.min_count")
        commonest = _commonest_spellings(captions, language)
        spelling_of = {word: commonest.get(word, word) for word in words}

        aspect_names = (aspect.name for aspect in chain.from_iterable(aspects))
        aspect_keys = (fold(aspect.key) for aspect in chain.from_iterable(aspects) if aspect.key)
        return cls(
            language=language,
            max_words=max_words,
            max_aspects=text.max_aspects,
            keep_stop_words=text.keep_stop_words,
            words=[*SPECIAL_WORDS, *spelling_of.values()],
            aspects=["", *_most_frequent(aspect_names, min_count)],  # the empty entry is PAD
            aspect_keys=["", *_most_frequent(aspect_keys, min_count)],
            spellings=learn_spellings(descriptions[:MAX_TEXTS_FOR_SPELLINGS], language, spelling_of),
        )

    def with_every_word(self, descriptions: Sequence[str], aspects: Sequence[Sequence[Aspect]]) -> Self:
        """Return a tokenizer with the same limits that keeps rare words, for a model that repeats descriptions."""
        text = Text(
            min_count=1, max_words=self.max_words, max_aspects=self.max_aspects, keep_stop_words=self.keep_stop_words
        )
        return self.fit(descriptions, aspects, self.language, text)

    def encode(self, description: str, new_words: Sequence[str] = ()) -> list[int]:
        """Return a description's ids between SOS and EOS. A long one is cut at the end of a sentence."""
        tokens = caption_tokens(description, self.language, self.keep_stop_words)
        return [SOS, *self.ids(truncate_at_sentence(tokens, self.max_words), new_words), EOS]

    def decode(self, ids: Iterable[int], new_words: Sequence[str] = ()) -> str:
        """Return the text of a generated caption."""
        return self.detokenize(self.drop_cut_phrase(self.tokens(ids, new_words)))

    def ids(self, tokens: Iterable[str], new_words: Sequence[str]) -> list[int]:
        """Return each token's id, which is UNK for one that is neither in the vocabulary nor a new word."""
        new_ids = {word.lower(): word_id for word_id, word in enumerate(new_words, len(self.words))}
        return [self._word_ids.get(token.lower()) or new_ids.get(token.lower(), UNK) for token in tokens]

    def tokens(self, ids: Iterable[int], new_words: Sequence[str] = ()) -> list[str]:
        """Return the tokens that the ids stand for, without the special ones."""
        size = len(self.words)
        return [self.words[i] if i < size else new_words[i - size] for i in ids if i > UNK]

    def drop_cut_phrase(self, tokens: list[str]) -> list[str]:
        """Return the tokens without a last phrase that `max_words` cut off."""
        is_cut = len(tokens) >= self.max_words and self.keep_stop_words and tokens[-1] not in SENTENCE_ENDS
        if not is_cut:
            return tokens
        return truncate_at_sentence([*tokens, ""], len(tokens))  # the empty token stands for what was cut off

    def detokenize(self, tokens: Sequence[str]) -> str:
        """Join tokens into text. Without stop words they are no longer sentences, so spaces keep them apart."""
        return detokenize(tokens, self.language, self.spellings) if self.keep_stop_words else " ".join(tokens)

    def encode_aspects(self, aspects: Sequence[Aspect]) -> EncodedAspects:
        """Return one product's aspects as a model reads them."""
        aspects = list(map(self._as_learned, aspects))
        aspect_words = self._aspect_words(aspects)
        tokens = [token for token, _ in aspect_words]
        owners = [aspect for _, aspect in aspect_words]

        unseen = {token.lower(): token for token in tokens if token.lower() not in self._word_ids}
        new_words = list(unseen.values())
        word_ids = self.ids(tokens, new_words)
        return EncodedAspects(
            ids=list(map(self._aspect_id, self.learned_aspects(aspects))),
            words=word_ids,
            word_keys=[self._key_ids.get(fold(aspect.key), PAD) for aspect in owners],
            word_aspects=list(map(self._aspect_id, owners)),
            word_forms=list(map(self._word_forms, tokens, word_ids)),
            new_words=new_words,
        )

    def learned_aspects(self, aspects: Sequence[Aspect]) -> list[Aspect]:
        """Return the aspects that have a learned vector, up to `max_aspects`."""
        return [aspect for aspect in aspects if self._aspect_id(aspect) != PAD][: self.max_aspects]

    def aspects_with_words(self, aspects: Sequence[Aspect]) -> list[Aspect]:
        """Return the aspects that have at least one word within the limits."""
        return list(dict.fromkeys(aspect for _, aspect in self._aspect_words(aspects)))

    def _aspect_words(self, aspects: Sequence[Aspect]) -> list[tuple[str, Aspect]]:
        """Return each word with its aspect, in the order given. Where the limits leave some out, known aspects stay."""
        known_first = sorted(aspects, key=lambda aspect: self._aspect_id(aspect) == PAD)
        words_of: dict[Aspect, list[str]] = {}
        room = MAX_ASPECT_WORDS
        for aspect in known_first[: self.max_aspects]:
            tokens = tokenize(self._as_learned(aspect).value, self.language)
            words_of[aspect] = [token for token in tokens if is_word(token) and token != UNKNOWN][:room]
            room -= len(words_of[aspect])
        return [(word, aspect) for aspect in aspects for word in words_of.pop(aspect, ())]

    def _word_forms(self, token: str, word_id: int) -> list[int]:
        forms = [word_id, *self._containing_words.get(token.lower(), ())][:FORMS_PER_WORD]
        padding = [word_id] * (FORMS_PER_WORD - len(forms))
        return forms + padding

    def _aspect_id(self, aspect: Aspect) -> int:
        return self._aspect_ids.get(self._as_learned(aspect).name, PAD)

    def _as_learned(self, aspect: Aspect) -> Aspect:
        """Return the aspect under the key, and in the script, that training used: 颜色分类:藍色 becomes 颜色:蓝色."""
        if aspect.name in self._aspect_ids:
            return aspect
        meaning = canonical_key(aspect.key)
        if learned := self._aspects_by_meaning.get((meaning, normalise(aspect.value))):
            return learned

        key = aspect.key
        if fold(key) not in self._key_ids:
            key = self._aspects_by_meaning.get((meaning, ""), aspect).key
        value = to_simplified(aspect.value) if self._is_simplified else aspect.value
        return Aspect(key, value)

    @cached_property
    def _word_ids(self) -> dict[str, int]:
        return {word.lower(): i for i, word in enumerate(self.words) if i >= UNK}

    @cached_property
    def _aspect_ids(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.aspects)}

    @cached_property
    def _key_ids(self) -> dict[str, int]:
        return {key: i for i, key in enumerate(self.aspect_keys)}

    @cached_property
    def _containing_words(self) -> dict[str, list[int]]:
        """The ids of the longer words that contain a text, commonest first. jieba cuts 真丝面料 as one word."""
        if self.language != "zh":
            return {}
        containing = defaultdict(list)
        for word, word_id in self._word_ids.items():
            if word.isascii():
                continue
            substrings = {word[start:end] for start, end in combinations(range(len(word) + 1), 2)}
            for substring in substrings - {word}:
                containing[substring].append(word_id)
        return dict(containing)

    @cached_property
    def _aspects_by_meaning(self) -> dict[tuple[str, str], Aspect]:
        """Each learned aspect, and with an empty value each learned key. The commonest spelling wins."""
        learned = parse_aspects(self.aspects) + [Aspect(key, "") for key in self.aspect_keys]
        return {(canonical_key(aspect.key), normalise(aspect.value)): aspect for aspect in reversed(learned)}

    @cached_property
    def _is_simplified(self) -> bool:
        traditional = sum(to_simplified(word) != word for word in self.words)
        return traditional / len(self.words) < MAX_TRADITIONAL_SHARE


def caption_tokens(description: str, language: Language, keep_stop_words: bool) -> list[str]:
    """Return the tokens of a description that a model learns to write."""
    tokens = tokenize(description, language)
    return tokens if keep_stop_words else [token for token in tokens if is_caption_token(token, keep_stop_words)]


def is_caption_token(token: str, keep_stop_words: bool) -> bool:
    """Return whether a model learns to write this token. Punctuation is dropped with the stop words."""
    return keep_stop_words or (is_word(token) and token.lower() not in stop_words())


def _auto_max_words(captions: Sequence[list[str]]) -> int:
    lengths = sorted(map(len, captions))
    return lengths[math.ceil(LENGTH_QUANTILE * len(lengths)) - 1]


def _auto_min_count(captions: Sequence[list[str]]) -> int:
    return max(1, round(len(captions) ** 0.5 / MIN_COUNT_DIVISOR))


def _most_frequent(names: Iterable[str], min_count: int) -> list[str]:
    """Return the names that occur at least `min_count` times, commonest first, with ties in alphabetical order."""
    counts = Counter(names)
    frequent = [name for name, count in counts.items() if count >= min_count]
    return sorted(frequent, key=lambda name: (-counts[name], name))


def _commonest_spellings(captions: Iterable[list[str]], language: Language) -> dict[str, str]:
    """Map each lower-case word to its commonest spelling. A capital that opens an English sentence does not count."""
    counts: Counter[str] = Counter()
    for tokens in captions:
        for previous, token in pairwise([".", *tokens]):
            opens_sentence = language == "en" and previous in SENTENCE_BREAKS
            has_opening_capital = opens_sentence and len(token) > 1 and token.istitle()
            counts[token.lower() if has_opening_capital else token] += 1
    commonest_last = sorted(counts, key=lambda token: (counts[token], token))
    return {token.lower(): token for token in commonest_last}
