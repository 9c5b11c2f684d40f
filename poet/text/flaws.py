"""Faults of form in a caption."""

import re
import unicodedata

from poet.text.aspects import fold
from poet.text.terms import HAN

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


def hangs(caption: str) -> bool:
    """Whether a sentence ends on a word or mark that asks for more."""
    return bool(_HANGING.search(unicodedata.normalize("NFKC", caption)))


def stops_mid_phrase(text: str) -> bool:
    """Whether a full stop cannot follow its last word or mark."""
    return bool(_HANGING_END.search(text))


def has_broken_brackets(caption: str) -> bool:
    """Whether a bracket is empty, or lacks its partner."""
    return bool(re.search(r"[()【】]", re.sub(r"\([^()]+\)|【[^【】]+】", "", fold(caption))))


def is_malformed(caption: str, has_full_stops: bool) -> bool:
    lacks_full_stop = has_full_stops and not fold(caption).endswith((".", "!", "?", "。"))
    return not caption or repeats(caption) or hangs(caption) or has_broken_brackets(caption) or lacks_full_stop
