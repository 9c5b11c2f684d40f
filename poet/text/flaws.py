"""Faults of form in a folded caption."""

import re

HANGING_WORDS = frozenset("a an the and or with of at for from to by that 和 与 及".split())  # noqa: SIM905
_HANGING = re.compile(r"(?<![a-z-])(an?|the|and|or) ?[.!?](?!\d)|[,;] ?[.!?。]")
_UNIT, _MARK = re.compile(r"[\u3400-\u9fff]|[a-z0-9]+"), re.compile("[,.;!?。、]")
REPEATED_WORDS, REPEATED_CHARACTERS = 4, 7


def repeats(text: str) -> bool:
    """Whether a finished clause comes twice, or a longer run of words does."""
    clauses = [own for clause in _MARK.split(text)[:-1] if len(own := tuple(_UNIT.findall(clause))) > 1]
    units = _UNIT.findall(text)
    size = REPEATED_WORDS if all(map(str.isascii, units)) else REPEATED_CHARACTERS
    runs = list(zip(*(units[start:] for start in range(size)), strict=False))
    return len(set(clauses)) < len(clauses) or len(set(runs)) < len(runs)


def hangs(text: str) -> bool:
    """Whether a sentence ends on a word or mark that asks for more."""
    return bool(_HANGING.search(text))


def is_malformed(text: str, has_full_stops: bool) -> bool:
    return repeats(text) or hangs(text) or (has_full_stops and not text.endswith((".", "!", "?", "。")))
