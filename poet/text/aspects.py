"""A product's aspects, however a catalogue or a caller writes them."""

import ast
import json
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from poet.errors import PoetError
from poet.text.plain import is_null, plain_text


class Aspect(NamedTuple):
    key: str
    value: str

    def __str__(self) -> str:
        return f"{self.key}:{self.value}" if self.key else self.value

    @property
    def name(self) -> str:
        """The same for every letter case and character width."""
        return fold(str(self))


def fold(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def parse_aspects(written: Any) -> list[Aspect]:
    """From a list, a mapping, either as JSON, `key:value|key:value` or `key#value*key#value`.

    HTML becomes plain text, and an aspect whose value is missing is left out.
    """
    if isinstance(written, str):
        written = _split(written.strip())
    if isinstance(written, Mapping):
        written = list(written.items())
    if written is None:
        return []
    if not isinstance(written, list | tuple):
        written = [written]
    named: dict[str, Aspect] = {}
    for entry in written:
        named.update(_remembered(entry) if isinstance(entry, (str, Aspect)) else _named(entry))
    return list(named.values())


def _named(entry: Any) -> dict[str, Aspect]:
    return {aspect.name: aspect for aspect in _entry(entry) if aspect.value}


_remembered = lru_cache(2**16)(_named)  # a catalogue repeats its aspects, so its rows can share them


def _split(text: str) -> Any:
    if re.match(r"""[\[{]\s*(["'\[\]{}]|(None|null|nan|NaN)\s*[,\]])""", text):
        return _literal(text)
    text = plain_text(text)  # first, since tags and entities hold colons and semicolons
    if re.match(r"[^:：|｜#]+#", text):
        return [Aspect(*entry.split("#", 1)) if "#" in entry else entry for entry in _separated(text, "#")]
    return _separated(text, ":：")


def _separated(text: str, marks: str) -> list[str]:
    """A comma, semicolon or star separates only where another key follows; otherwise it is part of the value."""
    return re.split(rf"[|｜\r\n]|[,，;；*](?=\s*[^\W\d][^,，;；*|｜{marks}]*[{marks}])", text)


class _NanAsNone(ast.NodeTransformer):
    """Python prints a missing number as `nan`, which is no literal."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(None) if is_null(node.id) else node


def _literal(text: str) -> Any:
    """JSON, or a list or dict as pandas writes one into a CSV cell."""
    with suppress(json.JSONDecodeError):
        return json.loads(text)
    try:
        return ast.literal_eval(_NanAsNone().visit(ast.parse(text, mode="eval")))
    except (SyntaxError, ValueError, TypeError):
        raise PoetError("the aspects start like a list or a mapping, but are not one") from None


def _entry(entry: Any) -> list[Aspect]:
    if isinstance(entry, Mapping):
        return parse_aspects([(entry["key"], entry["value"])] if set(entry) == {"key", "value"} else entry)
    if isinstance(entry, list | tuple):
        if len(entry) != 2:
            raise PoetError(f"an aspect is a key and a value, not {list(entry)}")
        key, values = entry
    else:
        *keys, values = re.split("[:：]", _text(entry), maxsplit=1)
        key = "".join(keys)
    values = values if isinstance(values, list | tuple) else [values]
    return [Aspect(_text(key), _text(value)) for value in values]


def _text(value: Any) -> str:
    return "" if is_null(value) else plain_text(str(value)).replace("\xa0", " ").strip()
