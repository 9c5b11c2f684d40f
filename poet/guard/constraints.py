"""Checks a caption against banned words, unsupported claims, faults of form and the length limit."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

from poet.errors import PoetError
from poet.settings import Guard
from poet.text.aspects import fold
from poet.text.segmentation import has_chinese
from poet.text.terms import HAN, any_of, normalised, starts_of, word_list

# Faults of form in a caption.

# In lower case only, since a capital A names a size or a shape.
_HANGING_END = re.compile(r"(?:(?<![\w-])(?:an?|the|and|or|with|of|at|for|from|to|by|that|especially)|[,;、，；:：-])$")
_HANGING = re.compile(r"(?:(?<![\w-])(?:an?|the|and|or)|(?:^|[.!?] )(?:An?|The|And)) ?[.!?](?!\d)|[,;] ?[.!?。]")
_STUTTER = re.compile(
    rf"(?!一)(?=[a-z]?[{HAN}])(\w{{2,8}}) ?\1"  # 新款新款 and T恤T恤, but not 一颗一颗
    rf"|([{HAN}])\2\2"  # 女女女
    rf"|([{HAN}]{{2}})(?:\w{{1,4}}\3){{3}}"  # 男士手表男士潮男士夏季男士
    r"|(?<![a-z-])([a-z]{2,}(?: [a-z]+){0,2}) \4(?![a-z-])"  # soft soft
    r"|(?<!\d)(\d{4}) ?\5"  # 2018 2018
)
_UNIT = re.compile(rf"[{HAN}]|[a-z0-9]+")
_MARK = re.compile("[,.;!?。、]")
REPEATED_WORDS = 4
REPEATED_CHARACTERS = 7


def repeats(caption: str) -> bool:
    """Whether it stutters, or a finished clause comes twice, or a longer run of words does."""
    text = fold(caption)
    clauses = [own for clause in _MARK.split(text)[:-1] if len(own := tuple(_UNIT.findall(clause))) > 1]
    units = _UNIT.findall(text)
    size = REPEATED_WORDS if all(map(str.isascii, units)) else REPEATED_CHARACTERS
    runs = list(zip(*(units[start:] for start in range(size)), strict=False))
    return len(set(clauses)) < len(clauses) or len(set(runs)) < len(runs) or bool(_STUTTER.search(text))


def ends_mid_phrase(caption: str) -> bool:
    """Whether a sentence ends on a word or mark that asks for more."""
    return bool(_HANGING.search(unicodedata.normalize("NFKC", caption)))


def has_dangling_end(text: str) -> bool:
    """Whether a full stop cannot follow its last word or mark."""
    return bool(_HANGING_END.search(text))


def has_broken_brackets(caption: str) -> bool:
    """Whether a bracket is empty, or lacks its partner."""
    return bool(re.search(r"[()【】]", re.sub(r"\([^()]+\)|【[^【】]+】", "", fold(caption))))


def is_malformed(caption: str, has_full_stops: bool) -> bool:
    lacks_full_stop = has_full_stops and not fold(caption).endswith((".", "!", "?", "。"))
    return (
        not caption or repeats(caption) or ends_mid_phrase(caption) or has_broken_brackets(caption) or lacks_full_stop
    )


# The wording that China's Advertising Law forbids.


class AdvertisingLaw:
    """`allowed` holds the words and phrases, in normalised form, that a shop takes responsibility for."""

    def __init__(self, allowed: Iterable[str] = ()) -> None:
        lines, exceptions = word_list("advertising.txt")
        harmless = [*exceptions, *allowed]
        self.forbidden = any_of(word for line in lines for word in line)
        self.harmless = any_of(harmless)
        self.unfinished = starts_of(harmless)

    def __call__(self, caption: str, finished: bool = True) -> list[str]:
        """The forbidden words in a Chinese caption."""
        if not has_chinese(caption):
            return []
        text = self.harmless.sub("|", normalised(caption))
        return self.forbidden.findall(text if finished else self.unfinished.sub("", text))


# What a caption must not say, and how long it may be.

MAX_CANDIDATES = 10
_BETWEEN_WORDS = re.compile(rf"[,，、;；|｜\r\n]|(?<=[{HAN}])\s+|\s+(?=[{HAN}])")

Detokenize = Callable[[Sequence[str]], str]  # from tokens to text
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
class Constraints:
    """Checks one product's captions, given as tokens, against the wishes and the guard."""

    wishes: Wishes
    detokenize: Detokenize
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
        return self._objections(self.detokenize(tokens), finished)

    def _objections(self, text: str, finished: bool) -> list[str]:
        unwanted = self.wishes.unwanted(text, finished) if self.has_bans else []
        unsupported = self.claims(text, finished) if self.claims and self.wishes.guard else []
        return [*unwanted, *unsupported]

    def forbid(self, tokens: Sequence[str], finished: bool = True) -> bool:
        text = self.detokenize(tokens)
        return bool(self._objections(text, finished)) or (
            self.wishes.guard and (repeats(text) or ends_mid_phrase(text))
        )

    def fits(self, tokens: Sequence[str]) -> bool:
        return self.wishes.max_length is None or len(self.detokenize(tokens)) <= self.wishes.max_length
