"""What a caption must not say, and how long it may be."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

from poet.errors import PoetError
from poet.settings import Guard
from poet.text.advertising import AdvertisingLaw
from poet.text.flaws import hangs, repeats
from poet.text.terms import HAN, any_of, normalised

MAX_CANDIDATES = 10
_BETWEEN_WORDS = re.compile(rf"[,，、;；|｜\r\n]|(?<=[{HAN}])\s+|\s+(?=[{HAN}])")

Spell = Callable[[Sequence[str]], str]  # from tokens to text
Check = Callable[[str, bool], list[str]]  # from a caption, and whether it is finished, to what is wrong in it


def _entries(given: Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _words(entries: tuple[str, ...]) -> list[str]:
    """In normalised form. Each entry may list several, joined by commas, bars or lines."""
    return [word for entry in entries for word in map(normalised, _BETWEEN_WORDS.split(entry)) if word]


@lru_cache(maxsize=16)
def _ban(entries: tuple[str, ...]) -> re.Pattern[str]:
    return any_of(_words(entries))


@lru_cache(maxsize=16)
def _law(allowed: tuple[str, ...]) -> AdvertisingLaw:
    return AdvertisingLaw(_words(allowed))


@dataclass(frozen=True)
class Wishes:
    """What the user asks of one product's captions."""

    candidates: int = 1
    banned: Sequence[str] = ()
    max_length: int | None = None  # in characters
    guard: bool = True  # against unsupported claims, unlawful wording, repeats and broken endings
    allowed: Sequence[str] = ()  # despite the list of unlawful wording

    def __post_init__(self) -> None:
        if not 1 <= self.candidates <= MAX_CANDIDATES:
            raise PoetError(f"candidates must be from 1 to {MAX_CANDIDATES}")
        if self.max_length is not None and self.max_length < 1:
            raise PoetError("max_length must be at least 1")

    def with_words(self, shop: Guard) -> Self:
        """With the shop's standing lists added."""
        banned = [*shop.banned, *_entries(self.banned)]
        return replace(self, banned=banned, allowed=[*shop.allowed, *_entries(self.allowed)])

    def unwanted(self, caption: str, finished: bool = True) -> list[str]:
        """The banned and the unlawful words that it holds."""
        unlawful = _law(_entries(self.allowed))(caption, finished) if self.guard else []
        return [*_ban(_entries(self.banned)).findall(normalised(caption)), *unlawful]


@dataclass(frozen=True)
class Rules:
    """Checks one product's captions, given as tokens, against the wishes and the guard."""

    wishes: Wishes
    spell: Spell
    claims: Check | None = None  # finds what the aspects do not support
    full_stop: str = ""  # if captions must end with one
    has_bans: bool = True

    def guard_alone(self) -> Self:
        """Without what is a matter of choice: banned words, unlawful wording and the limit."""
        return replace(self, wishes=Wishes(guard=self.wishes.guard), has_bans=False)

    def without_limit(self) -> Self:
        return replace(self, wishes=replace(self.wishes, max_length=None))

    def objections(self, tokens: Sequence[str], finished: bool = True) -> list[str]:
        """The words and claims that may not stand."""
        return self._objections(self.spell(tokens), finished)

    def _objections(self, text: str, finished: bool) -> list[str]:
        unwanted = self.wishes.unwanted(text, finished) if self.has_bans else []
        unsupported = self.claims(text, finished) if self.claims and self.wishes.guard else []
        return [*unwanted, *unsupported]

    def forbid(self, tokens: Sequence[str], finished: bool = True) -> bool:
        text = self.spell(tokens)
        return bool(self._objections(text, finished)) or (self.wishes.guard and (repeats(text) or hangs(text)))

    def fits(self, tokens: Sequence[str]) -> bool:
        return self.wishes.max_length is None or len(self.spell(tokens)) <= self.wishes.max_length
