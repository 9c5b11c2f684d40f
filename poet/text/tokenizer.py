"""The vocabularies and text settings that turn descriptions and aspects into ids, and ids into text."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import ClassVar, NamedTuple, Self

from poet.errors import PoetError
from poet.settings import Language, Text
from poet.text.aspects import Aspect, fold, parse_aspects
from poet.text.segmentation import (
    SENTENCE_ENDS,
    detokenize,
    is_word,
    learn_spellings,
    stop_words,
    tokenize,
    whole_sentences,
)
from poet.text.special import EOS, PAD, SOS, SPECIAL_WORDS, UNK, UNKNOWN
from poet.text.terms import key_meaning, normalised, simplified
from poet.utils.files import Record

MAX_ASPECT_WORDS, FORMS = 128, 8
TEXTS_FOR_SPELLINGS = 20_000


class EncodedAspects(NamedTuple):
    ids: list[int]
    words: list[int]
    word_keys: list[int]
    word_aspects: list[int]  # the id of the aspect that each word is part of
    word_forms: list[list[int]]  # for each word, FORMS ids that say it: its own, and those of words that hold it
    new_words: list[str]  # outside the vocabulary; for this item their ids follow its last


@dataclass(frozen=True)
class Tokenizer(Record):
    """Position is id. Words are looked up in lower case and written in their commonest spelling."""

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
        captions = [caption_tokens(line, language, text.keep_stop_words) for line in descriptions]
        lengths = sorted(map(len, captions))
        percentile_99 = lengths[math.ceil(0.99 * len(lengths)) - 1]
        # 1 for a few hundred descriptions, 3 for 3,000, 10 for 30,000.
        min_count = max(1, round(len(captions) ** 0.5 / 18)) if text.min_count == "auto" else text.min_count
        spelling = _commonest_spellings(captions, language)
        words = _frequent((t.lower() for tokens in captions for t in tokens if t != UNKNOWN), min_count)
        if not words:
            raise PoetError(f"no word of the training split occurs {min_count} times; lower text.min_count")
        written = {word: spelling.get(word, word) for word in words}
        return cls(
            language=language,
            max_words=percentile_99 if text.max_words == "auto" else text.max_words,
            max_aspects=text.max_aspects,
            keep_stop_words=text.keep_stop_words,
            words=[*SPECIAL_WORDS, *written.values()],
            aspects=["", *_frequent((a.name for item in aspects for a in item), min_count)],
            aspect_keys=["", *_frequent((fold(a.key) for item in aspects for a in item if a.key), min_count)],
            spellings=learn_spellings(descriptions[:TEXTS_FOR_SPELLINGS], language, written),
        )

    def with_every_word(self, descriptions: Sequence[str], aspects: Sequence[Sequence[Aspect]]) -> Self:
        """For a model that repeats descriptions, which must not lose their rare words."""
        text = Text(
            min_count=1, max_words=self.max_words, max_aspects=self.max_aspects, keep_stop_words=self.keep_stop_words
        )
        return self.fit(descriptions, aspects, self.language, text)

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
    def _holders(self) -> dict[str, list[int]]:
        """The words that hold a text, commonest first. jieba cuts 真丝 alone, but 真丝面料 as one word."""
        if self.language != "zh":
            return {}
        holders = defaultdict(list)
        for word, i in self._word_ids.items():
            if not word.isascii():
                for piece in {word[start:end] for start, end in combinations(range(len(word) + 1), 2)} - {word}:
                    holders[piece].append(i)
        return dict(holders)

    @cached_property
    def _by_meaning(self) -> dict[tuple[str, str], Aspect]:
        """Each learned aspect, and with an empty value each learned key. The commonest spelling wins."""
        learned = [*parse_aspects(self.aspects), *(Aspect(key, "") for key in self.aspect_keys)]
        return {(key_meaning(aspect.key), normalised(aspect.value)): aspect for aspect in reversed(learned)}

    @cached_property
    def _is_simplified(self) -> bool:
        return sum(simplified(word) != word for word in self.words) < len(self.words) / 20

    def _as_learned(self, aspect: Aspect) -> Aspect:
        """Under the key, and in the script, that training used: 颜色分类:藍色 becomes 颜色:蓝色."""
        if aspect.name in self._aspect_ids:
            return aspect
        meaning = key_meaning(aspect.key)
        if same := self._by_meaning.get((meaning, normalised(aspect.value))):
            return same
        key = aspect.key if fold(aspect.key) in self._key_ids else self._by_meaning.get((meaning, ""), aspect).key
        return Aspect(key, simplified(aspect.value) if self._is_simplified else aspect.value)

    def _id(self, aspect: Aspect) -> int:
        return self._aspect_ids.get(self._as_learned(aspect).name, PAD)

    def known(self, aspects: Sequence[Aspect]) -> list[Aspect]:
        """The aspects that have a learned vector, up to the limit."""
        return [aspect for aspect in aspects if self._id(aspect) != PAD][: self.max_aspects]

    def _aspect_words(self, aspects: Sequence[Aspect]) -> list[tuple[str, Aspect]]:
        """In the order given. Where the limits leave some out, the known aspects stay."""
        tokens: dict[Aspect, list[str]] = {}
        room = MAX_ASPECT_WORDS
        for aspect in sorted(aspects, key=lambda aspect: self._id(aspect) == PAD)[: self.max_aspects]:
            own = tokenize(self._as_learned(aspect).value, self.language)
            tokens[aspect] = [token for token in own if is_word(token) and token != UNKNOWN][:room]
            room -= len(tokens[aspect])
        return [(token, aspect) for aspect in aspects for token in tokens.pop(aspect, ())]

    def spelled_out(self, aspects: Sequence[Aspect]) -> list[Aspect]:
        """The aspects of which some word is within the limits."""
        return list(dict.fromkeys(aspect for _, aspect in self._aspect_words(aspects)))

    def encode_aspects(self, aspects: Sequence[Aspect]) -> EncodedAspects:
        aspects = list(map(self._as_learned, aspects))
        found = self._aspect_words(aspects)
        tokens = [token for token, _ in found]
        keys = [self._key_ids.get(fold(aspect.key), PAD) for _, aspect in found]
        owners = [self._id(aspect) for _, aspect in found]
        new_words = list({t.lower(): t for t in tokens if t.lower() not in self._word_ids}.values())
        ids = list(map(self._id, self.known(aspects)))
        words = self.ids(tokens, new_words)
        forms = [
            [own, *self._holders.get(t.lower(), ()), *[own] * FORMS][:FORMS]
            for t, own in zip(tokens, words, strict=True)
        ]
        return EncodedAspects(ids, words, keys, owners, forms, new_words)

    def encode(self, description: str, new_words: Sequence[str] = ()) -> list[int]:
        """Ids between SOS and EOS."""
        tokens = caption_tokens(description, self.language, self.keep_stop_words)
        return [SOS, *self.ids(whole_sentences(tokens, self.max_words), new_words), EOS]

    def decode(self, ids: Iterable[int], new_words: Sequence[str] = ()) -> str:
        return self.detokenize(self.whole(self.tokens(ids, new_words)))

    def tokens(self, ids: Iterable[int], new_words: Sequence[str] = ()) -> list[str]:
        size = len(self.words)
        return [self.words[i] if i < size else new_words[i - size] for i in ids if i > UNK]

    def whole(self, tokens: list[str]) -> list[str]:
        """Without a last phrase that the limit cut off."""
        is_cut = len(tokens) >= self.max_words and self.keep_stop_words and tokens[-1] not in SENTENCE_ENDS
        return whole_sentences([*tokens, ""], len(tokens)) if is_cut else tokens

    def detokenize(self, tokens: Sequence[str]) -> str:
        """Without stop words they are no longer sentences, so the word boundaries are kept."""
        return detokenize(tokens, self.language, self.spellings) if self.keep_stop_words else " ".join(tokens)

    def ids(self, tokens: Iterable[str], new_words: Sequence[str]) -> list[int]:
        extra = {word.lower(): i for i, word in enumerate(new_words, len(self.words))}
        return [self._word_ids.get(token.lower()) or extra.get(token.lower(), UNK) for token in tokens]


def caption_tokens(description: str, language: Language, keep_stop_words: bool) -> list[str]:
    tokens = tokenize(description, language)
    return tokens if keep_stop_words else [token for token in tokens if is_kept(token, keep_stop_words)]


def is_kept(token: str, keep_stop_words: bool) -> bool:
    return keep_stop_words or (is_word(token) and token.lower() not in stop_words())


def _frequent(names: Iterable[str], min_count: int) -> list[str]:
    counts = Counter(names)
    return sorted((name for name in counts if counts[name] >= min_count), key=lambda n: (-counts[n], n))


def _commonest_spellings(captions: Iterable[list[str]], language: Language) -> dict[str, str]:
    """By lower-case word. A capital that only opens an English sentence says nothing about spelling."""
    counts: Counter[str] = Counter()
    for tokens in captions:
        for previous, token in zip([".", *tokens], tokens, strict=False):
            opens = language == "en" and previous in SENTENCE_ENDS and len(token) > 1 and token.istitle()
            counts[token.lower() if opens else token] += 1
    return {token.lower(): token for token in sorted(counts, key=lambda t: (counts[t], t))}
