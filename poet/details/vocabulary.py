"""The details that a catalogue speaks of, and which of them exclude each other."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from poet.details.mentions import Mention, find_mentions, head_of, split_phrases
from poet.settings import Language
from poet.text.aspects import Aspect
from poet.text.segmentation import has_chinese, tokenize
from poet.text.terms import canonical_key, normalise
from poet.utils.files import Record

TYPE_KEY = "type"

_DENIAL = re.compile(r"(?:no|not|none|without)\b|不[带含]|没有|否$")  # at the start of an aspect's value


class Phrase(NamedTuple):
    """One of the shop's standing phrases, such as "long puff sleeves"."""

    tokens: list[str]
    names: set[str]  # of all that it mentions
    head: str


@dataclass(frozen=True)
class DetailVocabulary(Record):
    """A catalogue's details by name, commonest first, and its aspects."""

    language: Language
    nouns: list[str]
    labels: dict[str, str]  # how the shop mostly writes each detail
    kinds: list[list[str]]  # details that exclude each other; one detail may be in several kinds
    phrases: list[list[str]]  # the tokens of the phrases that the shop often writes on their own
    aspects: dict[str, str]  # by `aspect_name`: how the shop writes it
    foreign: dict[str, list[str]]  # by type: the details and heads that products of that type never have

    def mentions(self, tokens: Sequence[str]) -> tuple[Mention, ...]:
        """Return all that the tokens mention, whether or not it is a known detail."""
        return self._cached_mentions(tuple(tokens))

    def names_in(self, text: str) -> set[str]:
        return {mention.name for mention in self._mentions_in(text)}

    def names_in_aspect(self, aspect: Aspect) -> set[str]:
        """Return the details that an aspect states. "sleeves:long" states long sleeves, and "no hood" no hood."""
        if _DENIAL.match(normalise(aspect.value)):
            return set()
        with_key = self.names_in(f"{aspect.value} {aspect.key}") - self.names_in(aspect.key)
        return self.names_in(aspect.value) | (with_key & self.rivals.keys())

    def opening_noun(self, tokens: Sequence[str]) -> str:
        """Return the head of a text's first phrase, which as a rule names the product."""
        phrases = split_phrases(tokens, self.nouns)
        return phrases[0][-1].head if phrases else ""

    def foreign_to(self, aspects: Sequence[Aspect]) -> Callable[[str], bool]:
        """Return a test of whether products of the type that the aspects name never have a detail."""
        by_type = [set(self.foreign[name]) for name in map(aspect_name, aspects) if name in self.foreign]
        foreign = set.intersection(*by_type) if by_type else set()
        return lambda name: name in foreign or head_of(name) in foreign

    def phrases_within(self, names: set[str]) -> list[Phrase]:
        """Return the phrases that mention only these details, the longest first."""
        return [phrase for phrase in self._parsed_phrases if phrase.names <= names]

    @cached_property
    def types(self) -> set[str]:
        """The values of the catalogue's type aspect, in normalised form."""
        return {name.partition(":")[2] for name in self.aspects if key_of(name) == TYPE_KEY}

    @cached_property
    def taggable(self) -> set[str]:
        """The details that mean something by themselves: "V-neck" and "hood" do, but "long" and "back" do not."""
        whole_phrases = {
            mention.name
            for tokens in self.phrases
            for mention in self.mentions(tokens)
            if mention.end - mention.start == len(tokens)
        }
        # A Chinese modifier, such as the 波点 of 波点连衣裙, stands alone too.
        rivals = (name for name in self.rivals if has_chinese(name) or self.is_one_word(name))
        first_words = {self._mentions_in(self.labels[name])[0].name for name in rivals}
        return whole_phrases | {name for name in first_words if len(self.labels.get(name, "")) > 1}

    def is_one_word(self, name: str) -> bool:
        """Return whether the shop writes a detail as one word, which may be a compound."""
        return len(self._mentions_in(self.labels[name])) == 1

    @cached_property
    def rivals(self) -> dict[str, set[str]]:
        """For each detail that is in a kind, the details that it excludes."""
        rivals = defaultdict[str, set[str]](set)
        for kind in self.kinds:
            for name in kind:
                rivals[name] |= set(kind) - {name}
        return dict(rivals)

    def _mentions_in(self, text: str) -> tuple[Mention, ...]:
        return self.mentions(tokenize(text, self.language))

    @cached_property
    def _parsed_phrases(self) -> list[Phrase]:
        parsed = []
        for tokens in sorted(self.phrases, key=len, reverse=True):
            mentions = self.mentions(tokens)
            names = {mention.name for mention in mentions if mention.is_word or mention.name in self.labels}
            parsed.append(Phrase(tokens, names, head_of(mentions[-1].name)))
        return parsed

    @cached_property
    def _cached_mentions(self) -> Callable[[tuple[str, ...]], tuple[Mention, ...]]:
        """Beam search asks about the same few phrases again and again."""
        nouns = frozenset(self.nouns)
        return lru_cache(2**15)(lambda tokens: tuple(find_mentions(tokens, nouns)))


def aspect_name(aspect: Aspect) -> str:
    """Return one name for all spellings of an aspect."""
    return f"{canonical_key(aspect.key)}:{normalise(aspect.value)}"


def key_of(name: str) -> str:
    """Return the key of an `aspect_name`."""
    return name.partition(":")[0]
