"""Parses a product's aspects, however a catalogue or a caller writes them.

It also knows the words that programs write for a missing value.
"""

import ast
import json
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from poet.errors import PoetError
from poet.text.markup import plain_text

# In these letter cases only: `lining:none` and the brand NAN are values.
NULLS = frozenset(("None", "nan", "NaN", "NaT", "<NA>", "null", "NULL", "undefined", "\\N"))

_COLONS = ":："
_COLON = re.compile(f"[{_COLONS}]")
_HASH_NOTATION = re.compile(r"[^:：|｜#]+#")  # colour#red*size#M
_EQUALS_NOTATION = re.compile(r"\s*[^\W\d][^:：|｜#=<>]*=")  # colour=red,size=M
_LITERAL_START = re.compile(
    r"""[\[{] \s* (
        ["'\[\]{}]                          # ["colour:red"] or {"colour": "red"}, but not [new] dress
        | (None|null|nan|NaN) \s* [,\]]     # [nan, "colour:red"]
    )""",
    re.VERBOSE,
)


class Aspect(NamedTuple):
    """One attribute of a product, such as colour:red. A bare keyword has an empty key."""

    key: str
    value: str

    def __str__(self) -> str:
        return f"{self.key}:{self.value}" if self.key else self.value

    @property
    def name(self) -> str:
        """The aspect as text, in a form that is the same for every letter case and character width."""
        return fold(str(self))


def parse_aspects(written: Any) -> list[Aspect]:
    """Return the aspects in a list, a mapping, either as JSON, or text.

    Text is written as `key:value|key:value`, `key=value,key=a|b` or `key#value*key#value`.
    HTML becomes plain text. Repeats, and aspects whose value is missing, are left out.
    Raises PoetError for a broken list or mapping.
    """
    by_name: dict[str, Aspect] = {}
    for entry in split_entries(written):
        is_hashable = isinstance(entry, (str, Aspect))
        by_name.update(_cached_aspects_by_name(entry) if is_hashable else _aspects_by_name(entry))
    return list(by_name.values())


def split_entries(written: Any) -> list[Any]:
    """Return the entries of aspects in any notation, each still to be parsed. Raises PoetError."""
    if isinstance(written, str):
        written = _split_text(written.strip())
    if isinstance(written, Mapping):
        return list(written.items())
    if written is None:
        return []
    return list(written) if isinstance(written, list | tuple) else [written]


def fold(text: str) -> str:
    """Return the text in lower case, with normal character widths and single spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def is_null(value: Any) -> bool:
    """Return whether a value is None, NaN, or a program's spelling of those."""
    if isinstance(value, str):
        return value.strip() in NULLS
    return value is None or value != value  # only NaN differs from itself


def _split_text(text: str) -> Any:
    """Return the list or mapping of entries that a string holds."""
    if _LITERAL_START.match(text):
        return _parse_literal(text)
    text = plain_text(text)  # first, since tags and entities hold colons and semicolons
    if _EQUALS_NOTATION.match(text):
        return _split_assignments(text)
    if _HASH_NOTATION.match(text):
        entries = _split_at_separators(text, key_marks="#")
        return [Aspect(*entry.split("#", 1)) if "#" in entry else entry for entry in entries]
    return _split_at_separators(text, key_marks=_COLONS)


def _split_assignments(text: str) -> list[Any]:
    """Where commas or semicolons separate the keys, a bar separates the values of one key."""
    has_lists = bool(re.search(r"[,，;；][^,，;；|｜=]+=", text))
    entries: list[Any] = []
    key = ""
    for entry in _split_at_separators(text, key_marks="="):
        if _EQUALS_NOTATION.match(entry):
            key, _, value = entry.partition("=")
            entries.append(Aspect(key, value))
        else:
            entries.append(Aspect(key, entry) if has_lists else entry)
    return entries


def _split_at_separators(text: str, key_marks: str) -> list[str]:
    """A comma, semicolon or star separates only where another key follows. In `size:30*40` it is part of the value."""
    strong_separator = r"[|｜\r\n]"
    weak_separator = "[,，;；*]"
    key = rf"\s*[^\W\d][^,，;；*|｜{key_marks}]*[{key_marks}]"
    return re.split(f"{strong_separator}|{weak_separator}(?={key})", text)


def _parse_literal(text: str) -> Any:
    """Parse JSON, or a list or dict as pandas writes one into a CSV cell."""
    with suppress(json.JSONDecodeError):
        return json.loads(text)
    try:
        return ast.literal_eval(_NanAsNone().visit(ast.parse(text, mode="eval")))
    except (SyntaxError, ValueError, TypeError):
        raise PoetError("the aspects start like a list or a mapping, but are not one") from None


class _NanAsNone(ast.NodeTransformer):
    """Python prints a missing number as `nan`, which is no literal."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(None) if is_null(node.id) else node


def _aspects_by_name(entry: Any) -> dict[str, Aspect]:
    return {aspect.name: aspect for aspect in _parse_entry(entry) if aspect.value}


_cached_aspects_by_name = lru_cache(2**16)(_aspects_by_name)  # a catalogue repeats its aspects, so rows share them


def _parse_entry(entry: Any) -> list[Aspect]:
    """Parse a mapping, a pair or `key:value`. A key with a list of values gives an aspect for each."""
    if isinstance(entry, Mapping):
        is_one_pair = set(entry) == {"key", "value"}
        return parse_aspects([(entry["key"], entry["value"])] if is_one_pair else entry)

    if isinstance(entry, list | tuple):
        if len(entry) != 2:
            raise PoetError(f"an aspect is a key and a value, not {list(entry)}")
        key, values = entry
    else:
        parts = _COLON.split(_clean(entry), maxsplit=1)
        key = parts[0] if len(parts) == 2 else ""
        values = parts[-1]

    if not isinstance(values, list | tuple):
        values = [values]
    return [Aspect(_clean(key), _clean(value)) for value in values]


def _clean(value: Any) -> str:
    if is_null(value):
        return ""
    return plain_text(str(value)).replace("\N{NO-BREAK SPACE}", " ").strip()
