"""Reads word lists, and finds their terms in text, whatever its letter case, character width, script or spacing."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from opencc import OpenCC

from poet.text.aspects import fold
from poet.text.segmentation import is_latin

HAN = "\u3400-\u9fff"  # Chinese characters, as a range for a character class
MAX_PREFIX_LENGTH = 16  # in characters

_KEYS_FILE = Path(__file__).with_name("keys.txt")

_PIECE = re.compile(rf"[{HAN}]|[^\W{HAN}]+|\S")  # a Chinese character, a word or a mark
_INNER_HYPHEN = re.compile(r"(?<=\w)-(?=\w)")
_WORD_START = "(?<![a-z0-9])"
_WORD_END = "(?![a-z0-9])"
_GAP_BETWEEN_WORDS = "[ -]{0,3}"  # so "lace up" finds "lace-up" and "laceup"
_GAP_AT_MARK = " ?"  # so "h&m" finds "h & m"
_NO_MATCH = "(?!)"


class WordList(NamedTuple):
    """The contents of a word list's file."""

    lines: list[list[str]]  # the terms on each line
    exceptions: list[str]  # the terms on the lines that start with "- "

    @property
    def terms(self) -> list[str]:
        """Every term but the exceptions."""
        return [term for line in self.lines for term in line]

    @property
    def headwords(self) -> set[str]:
        """The first term of each line, which stands for the others."""
        return {line[0] for line in self.lines}


@cache
def read_word_list(file: Path) -> WordList:
    """Read a file whose lines hold terms joined by ", ". A line that starts with # is a comment."""
    lines = []
    exceptions = []
    for line in file.read_text(encoding="utf-8").splitlines():
        if line.startswith("- "):
            exceptions += line.removeprefix("- ").split(", ")
        elif line and not line.startswith("#"):
            lines.append(line.split(", "))
    return WordList(lines, exceptions)


@lru_cache(2**12)
def normalise(text: str) -> str:
    """Return the form in which terms and text are compared: folded, and in Simplified characters."""
    return to_simplified(fold(text.replace("™", "®")))  # folding would make the letters tm of it


def to_simplified(text: str) -> str:
    """Return the text with Simplified characters in place of Traditional ones."""
    return text if text.isascii() else _script_converter().convert(text)


@cache
def _script_converter() -> OpenCC:
    return OpenCC("t2s")


@lru_cache(2**12)
def canonical_key(key: str) -> str:
    """Return one name for all aspect keys that mean the same: 颜色分类, 顏色 and Color all give "colour"."""
    name = re.sub("[ _-]+", " ", normalise(key))
    return _canonical_keys().get(name, name)


@cache
def _canonical_keys() -> dict[str, str]:
    return {name: names[0] for names in read_word_list(_KEYS_FILE).lines for name in names}


def compile_terms(terms: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern that finds any of the terms in normalised text.

    Latin terms match whole words, and Chinese ones match anywhere. The longest term wins.
    """
    longest_first = sorted(filter(None, map(str.strip, terms)), key=len, reverse=True)
    # Grouped by first character, so that the engine tries few terms at each place.
    tails_by_initial = defaultdict(list)
    for term in longest_first:
        tails_by_initial[term[0]].append(_term_pattern(term).removeprefix(re.escape(term[0])))

    latin: dict[str, str] = {}
    others: dict[str, str] = {}
    for initial, tails in tails_by_initial.items():
        branches = latin if is_latin(initial) else others
        branches[initial] = f"{re.escape(initial)}(?:{'|'.join(tails)})"

    alternatives = []
    if latin:
        alternatives.append(f"{_WORD_START}(?:{'|'.join(latin.values())})")
    if others:
        initials = re.escape("".join(others))
        alternatives.append(f"(?=[{initials}])(?:{'|'.join(others.values())})")
    return re.compile("|".join(alternatives) or _NO_MATCH)


def compile_prefixes(phrases: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern for a text's ending that may yet become one of the phrases, as "lace" may become "lace-up"."""
    prefixes: set[str] = set()
    for phrase in phrases:
        length = min(len(phrase), MAX_PREFIX_LENGTH)
        prefixes.update(phrase[:end].strip() for end in range(1, length))
    return re.compile(f"(?:{compile_terms(prefixes).pattern})-?$")


def _term_pattern(term: str) -> str:
    pieces = _PIECE.findall(_INNER_HYPHEN.sub(" ", term))
    pattern = re.escape(pieces[0])
    for previous, piece in pairwise(pieces):
        gap = _GAP_BETWEEN_WORDS if previous.isalnum() and piece.isalnum() else _GAP_AT_MARK
        pattern += gap + re.escape(piece)
    if is_latin(pieces[-1][-1]):
        pattern += _WORD_END
    return pattern
