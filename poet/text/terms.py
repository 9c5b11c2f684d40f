"""Finding listed terms in text, whatever its letter case, character width, script or spacing."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache
from importlib.resources import files
from itertools import pairwise

from opencc import OpenCC

from poet.text.aspects import fold

HAN = "\u3400-\u9fff"
LONGEST_START = 16
_PIECE = re.compile(rf"[{HAN}]|[^\W{HAN}]+|\S")
_INNER_HYPHEN = re.compile(r"(?<=\w)-(?=\w)")


@cache
def _converter() -> OpenCC:
    return OpenCC("t2s")


def simplified(text: str) -> str:
    """With Simplified characters in place of Traditional ones."""
    return text if text.isascii() else _converter().convert(text)


@lru_cache(2**12)
def normalised(text: str) -> str:
    """The form in which terms and text are compared: folded and Simplified."""
    return simplified(fold(text))


def any_of(terms: Iterable[str]) -> re.Pattern[str]:
    """For normalised text. Latin terms match whole words, Chinese ones anywhere; the longest term wins."""
    rests = defaultdict(list)  # by first character, so that the engine tries few terms at each place
    for term in sorted(filter(None, map(str.strip, terms)), key=len, reverse=True):
        rests[term[0]].append(_pattern(term).removeprefix(re.escape(term[0])))
    branches = {first: f"{re.escape(first)}(?:{'|'.join(own)})" for first, own in rests.items()}
    latin = "|".join(branch for first, branch in branches.items() if _is_latin(first))
    others = "|".join(branch for first, branch in branches.items() if not _is_latin(first))
    starts = re.escape("".join(first for first in branches if not _is_latin(first)))
    kinds = [f"(?<![a-z0-9])(?:{latin})" if latin else "", f"(?=[{starts}])(?:{others})" if others else ""]
    return re.compile("|".join(filter(None, kinds)) or "(?!)")


def _pattern(term: str) -> str:
    pieces = _PIECE.findall(_INNER_HYPHEN.sub(" ", term))
    pattern = re.escape(pieces[0])
    for previous, piece in pairwise(pieces):
        gap = "[ -]{0,3}" if previous.isalnum() and piece.isalnum() else " ?"
        pattern += gap + re.escape(piece)
    if _is_latin(pieces[-1][-1]):
        pattern += "(?![a-z0-9])"
    return pattern


def _is_latin(piece: str) -> bool:
    return piece.isascii() and piece.isalnum()


def starts_of(phrases: Iterable[str]) -> re.Pattern[str]:
    """Matches an ending that may yet become one of the phrases, as "lace" may become "lace-up"."""
    starts = {phrase[:end].strip() for phrase in phrases for end in range(1, len(phrase[:LONGEST_START]))}
    return re.compile(f"(?:{any_of(starts).pattern})-?$")


@cache
def word_list(file: str, package: str = "poet.guard") -> tuple[list[list[str]], list[str]]:
    """The terms on each line of a list in this folder, and those on its lines of exceptions, which start with -."""
    lines, exceptions = [], []
    for line in (files(package) / file).read_text("utf-8").splitlines():
        if line.startswith("- "):
            exceptions += line.removeprefix("- ").split(", ")
        elif line and not line.startswith("#"):
            lines.append(line.split(", "))
    return lines, exceptions


@cache
def _key_meanings() -> dict[str, str]:
    return {name: names[0] for names in word_list("keys.txt", "poet.text")[0] for name in names}


@lru_cache(2**12)
def key_meaning(key: str) -> str:
    """The same for all keys that ask the same thing: 颜色分类, 顏色 and Color are all "colour"."""
    name = " ".join(re.split("[ _-]+", normalised(key)))
    return _key_meanings().get(name, name)
