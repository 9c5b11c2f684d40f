"""Checks a caption against banned words, unlawful wording, unsupported claims, faults of form and the length limit."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

from poet.errors import PoetError
from poet.settings import Guard
from poet.text.aspects import fold
from poet.text.layout import as_sentences, ends_with_bullet
from poet.text.segmentation import has_chinese
from poet.text.terms import HAN, compile_prefixes, compile_terms, normalise, read_word_list

MAX_CANDIDATES = 10
MAX_KEYWORDS = 20

# A run of this length may not come twice in a caption.
REPEATED_WORDS = 4
REPEATED_CHARACTERS = 7  # in a caption that has Chinese in it

_ADVERTISING_FILE = Path(__file__).with_name("advertising.txt")

_WORD_SEPARATOR = re.compile(
    r"[,，、;；|｜\r\n]"  # silk, wool
    rf"|(?<=[{HAN}])\s+|\s+(?=[{HAN}])"  # 真丝 羊毛, while "soft top" is one entry
)

# These words count in lower case only, since a capital A names a size or a shape.
_DANGLING_END = re.compile(
    r"(?:(?<![\w-])(?:an?|the|and|or|with|of|at|for|from|to|by|that|especially)"  # top with
    r"|[,;、，；:：-])$"  # top,
)
_BROKEN_SENTENCE_END = re.compile(
    r"(?:(?<![\w-])(?:an?|the|and|or)"  # Top with a.
    r"|(?:^|[.!?] )(?:An?|The|And))"  # Top. The.
    r" ?[.!?](?!\d)"  # the full stop of either, which is no decimal point
    r"|[,;] ?[.!?。]"  # Top,.
)
_STUTTER = re.compile(
    rf"(?!一)(?=[a-z]?[{HAN}])(?P<word>\w{{2,8}}) ?(?P=word)"  # 新款新款 and T恤T恤, but not 一颗一颗
    rf"|(?P<character>[{HAN}])(?P=character)(?P=character)"  # 女女女
    rf"|(?P<keyword>[{HAN}]{{2}})(?:\w{{1,4}}(?P=keyword)){{3}}"  # 男士手表男士潮男士夏季男士
    r"|(?<![a-z-])(?P<phrase>[a-z]{2,}(?: [a-z]+){0,2}) (?P=phrase)(?![a-z-])"  # soft soft
    r"|(?<!\d)(?P<year>\d{4}) ?(?P=year)"  # 2018 2018
)
_WORD_OR_CHARACTER = re.compile(rf"[{HAN}]|[a-z0-9]+")
_CLAUSE_END = re.compile("[,.;!?。、]")
_FILLED_BRACKETS = re.compile(r"\([^()]+\)|【[^【】]+】")
_BRACKET = re.compile("[()【】]")
_FULL_STOPS = (".", "!", "?", "。")

Detokenize = Callable[[Sequence[str]], str]  # from tokens to text
ClaimCheck = Callable[[str, bool], list[str]]  # from a caption, and whether it is finished, to its unsupported claims
DetailCheck = Callable[[Sequence[str], bool], list[str]]  # likewise, from its tokens to its unlikely details


@dataclass(frozen=True)
class Wishes:
    """What the user asks of one product's captions. Raises PoetError if a number is out of range."""

    candidates: int = 1
    banned: Sequence[str] = ()
    max_length: int | None = None  # in characters
    guard: bool = True  # against unsupported claims, unlawful wording, repeats and broken endings
    allowed: Sequence[str] = ()  # despite the list of unlawful wording
    style: str = ""  # a note for the models that take instructions
    required: Sequence[str] = ()  # keywords that a caption must hold

    def __post_init__(self) -> None:
        if not 1 <= self.candidates <= MAX_CANDIDATES:
            raise PoetError(f"candidates must be from 1 to {MAX_CANDIDATES}")
        if self.max_length is not None and self.max_length < 1:
            raise PoetError("max_length must be at least 1")
        if self.required and len(self.keywords) > MAX_KEYWORDS:
            raise PoetError(f"at most {MAX_KEYWORDS} keywords can be required")

    def with_shop_lists(self, shop: Guard) -> Self:
        """Return these wishes with the shop's standing lists of banned and allowed words added."""
        banned = [*shop.banned, *_as_tuple(self.banned)]
        allowed = [*shop.allowed, *_as_tuple(self.allowed)]
        return replace(self, banned=banned, allowed=allowed)

    @property
    def keywords(self) -> list[str]:
        """The required keywords one by one, each as the user first spelled it."""
        spellings: dict[str, str] = {}
        for keyword in _split_entries(_as_tuple(self.required)):
            spellings.setdefault(normalise(keyword), keyword)
        return list(spellings.values())

    def missing(self, caption: str) -> list[str]:
        """Return the required keywords that a caption lacks. They match as banned words do."""
        text = normalise(as_sentences(caption))
        return [keyword for keyword in self.keywords if not compile_terms([normalise(keyword)]).search(text)]

    def unwanted(self, caption: str, finished: bool = True) -> list[str]:
        """Return the banned words in a caption, and with the guard on, its unlawful ones."""
        caption = as_sentences(caption)
        words = _compile_bans(_as_tuple(self.banned)).findall(normalise(caption))
        if self.guard:
            words += _advertising_law(_as_tuple(self.allowed)).find(caption, finished)
        return words


@dataclass(frozen=True)
class Constraints:
    """Checks one product's captions, given as tokens, against the wishes and the guard.

    Beam search passes `finished=False` for a caption that is still being written, whose last words may yet come right.
    """

    wishes: Wishes
    detokenize: Detokenize
    unsupported_claims: ClaimCheck | None = None
    full_stop: str = ""  # the mark that captions must end with, if any
    unlikely_details: DetailCheck | None = None
    product_name: Sequence[str] = ()  # its tokens, which stand in for an opening that has to go
    known_types: Collection[str] = ()  # without that name, the one of these that the opening had stands in
    checks_words: bool = True  # for banned and unlawful ones

    def guard_only(self) -> Self:
        """Return the constraints without what is a matter of choice: banned words, unlawful wording and the limit."""
        return replace(self, wishes=Wishes(guard=self.wishes.guard), checks_words=False)

    def without_limit(self) -> Self:
        """Return the constraints without the length limit."""
        return replace(self, wishes=replace(self.wishes, max_length=None))

    def violations(self, tokens: Sequence[str], finished: bool = True) -> list[str]:
        """Return the caption's banned words, unlawful words, unsupported claims and unlikely details."""
        return self._violations(self.detokenize(tokens), finished) + self._unlikely_details(tokens, finished)

    def forbids(self, tokens: Sequence[str], finished: bool = True) -> bool:
        """Return whether the caption has a violation or, with the guard on, a repeat or a broken sentence."""
        if self._unlikely_details(tokens, finished):
            return True
        text = self.detokenize(tokens)
        if self._violations(text, finished):
            return True
        return self.wishes.guard and (has_repeats(text) or ends_mid_phrase(text))

    def fits(self, tokens: Sequence[str]) -> bool:
        """Return whether the caption is within the length limit."""
        return self.wishes.max_length is None or len(self.detokenize(tokens)) <= self.wishes.max_length

    def _unlikely_details(self, tokens: Sequence[str], finished: bool) -> list[str]:
        return self.unlikely_details(tokens, finished) if self.unlikely_details and self.wishes.guard else []

    def _violations(self, text: str, finished: bool) -> list[str]:
        violations = self.wishes.unwanted(text, finished) if self.checks_words else []
        if self.unsupported_claims and self.wishes.guard:
            violations += self.unsupported_claims(text, finished)
        return violations


class AdvertisingLaw:
    """Finds the wording that China's Advertising Law forbids.

    `allowed` holds the words and phrases, in normalised form, that a shop takes responsibility for.
    """

    def __init__(self, allowed: Iterable[str] = ()) -> None:
        word_list = read_word_list(_ADVERTISING_FILE)
        harmless = [*word_list.exceptions, *allowed]
        self._forbidden = compile_terms(word_list.terms)
        self._harmless = compile_terms(harmless)
        self._harmless_prefixes = compile_prefixes(harmless)

    def find(self, caption: str, finished: bool = True) -> list[str]:
        """Return the forbidden words in a caption. One without any Chinese has none."""
        if not has_chinese(caption):
            return []
        text = self._harmless.sub("|", normalise(caption))
        if not finished:
            text = self._harmless_prefixes.sub("", text)  # 最 may yet become 最后
        return self._forbidden.findall(text)


def is_malformed(caption: str, has_full_stops: bool) -> bool:
    """Return whether a caption is empty, repeats itself, breaks off, or has broken brackets.

    If the shop's descriptions have full stops, a caption without one is malformed too, unless it ends with a bullet.
    """
    if not caption or has_repeats(caption) or ends_mid_phrase(caption) or has_broken_brackets(caption):
        return True
    return has_full_stops and not ends_with_bullet(caption) and not fold(caption).endswith(_FULL_STOPS)


def has_repeats(caption: str) -> bool:
    """Return whether a caption stutters, or has a finished clause or a longer run of words twice."""
    text = fold(as_sentences(caption))
    return _repeats_clause(text) or _repeats_run(text) or bool(_STUTTER.search(text))


def ends_mid_phrase(caption: str) -> bool:
    """Return whether one of the caption's sentences ends on a word or mark that asks for more."""
    return bool(_BROKEN_SENTENCE_END.search(unicodedata.normalize("NFKC", as_sentences(caption))))


def has_dangling_end(text: str) -> bool:
    """Return whether the text's last word or mark cannot be followed by a full stop."""
    return bool(_DANGLING_END.search(text))


def has_broken_brackets(caption: str) -> bool:
    """Return whether a bracket is empty, or lacks its partner."""
    return bool(_BRACKET.search(_FILLED_BRACKETS.sub("", fold(caption))))


def _repeats_clause(text: str) -> bool:
    finished_clauses = map(_WORD_OR_CHARACTER.findall, _CLAUSE_END.split(text)[:-1])
    clauses = [tuple(units) for units in finished_clauses if len(units) > 1]
    return len(set(clauses)) < len(clauses)


def _repeats_run(text: str) -> bool:
    units = _WORD_OR_CHARACTER.findall(text)
    length = REPEATED_WORDS if all(map(str.isascii, units)) else REPEATED_CHARACTERS
    shifted = [units[start:] for start in range(length)]
    runs = list(zip(*shifted, strict=False))
    return len(set(runs)) < len(runs)


@lru_cache(maxsize=16)
def _compile_bans(banned: tuple[str, ...]) -> re.Pattern[str]:
    return compile_terms(_split_words(banned))


@lru_cache(maxsize=16)
def _advertising_law(allowed: tuple[str, ...]) -> AdvertisingLaw:
    return AdvertisingLaw(_split_words(allowed))


def _as_tuple(entries: Sequence[str]) -> tuple[str, ...]:
    """A bare string is one entry, and not a sequence of letters."""
    return (entries,) if isinstance(entries, str) else tuple(entries)


def _split_words(entries: tuple[str, ...]) -> list[str]:
    return list(map(normalise, _split_entries(entries)))


def _split_entries(entries: tuple[str, ...]) -> list[str]:
    """Return the entries' words and phrases. An entry may list several, joined by commas, bars or lines."""
    words = [" ".join(word.split()) for entry in entries for word in _WORD_SEPARATOR.split(entry)]
    return [word for word in words if word]
