"""Parses a product's aspects, however a catalogue or a caller writes them.

It also cleans a shop's text of what tools leave in it: HTML, and the words that programs write for a missing value.
"""

import ast
import html
import json
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from html.entities import html5
from typing import Any, NamedTuple

from poet.errors import PoetError
from poet.text.layout import BULLET_MARK

# In these letter cases only: `lining:none` and the brand NAN are values.
NULLS = frozenset(("None", "nan", "NaN", "NaT", "<NA>", "null", "NULL", "undefined", "\\N"))

_COLONS = ":："
_COLON = re.compile(f"[{_COLONS}]")
_HASH_NOTATION = re.compile(r"[^:：|｜#]+#")  # colour#red*size#M
_LITERAL_START = re.compile(
    r"""[\[{] \s* (
        ["'\[\]{}]                          # ["colour:red"] or {"colour": "red"}, but not [new] dress
        | (None|null|nan|NaN) \s* [,\]]     # [nan, "colour:red"]
    )""",
    re.VERBOSE,
)

_ENTITY = re.compile(
    r"""& (?:amp;)? (               # some exports escape twice, as in &amp;nbsp;
        \#\d{1,7};                  # &#160;
        | \#[xX][\da-fA-F]{1,6};    # &#xA0;
        | \w+;                      # &nbsp;
    )""",
    re.VERBOSE,
)
_ELEMENTS = (
    "abbr|address|article|aside|big|blockquote|body|br|button|caption|center|code|col|colgroup|dd|del|details|div|dl|"
    "dt|em|figcaption|figure|font|footer|h[1-6]|head|header|hr|html|iframe|img|ins|label|li|main|mark|nav|nobr|o:p|ol|"
    "picture|pre|section|small|span|strike|strong|sub|summary|sup|table|tbody|td|tfoot|th|thead|"
    "tr|ul|video|wbr"
)
_HIDDEN = "(?:script|style|title)"  # a parser drops all that follows one that is never closed
# A parser would also take <UNK>, the size <S> and `a<b and c>d` for tags, so it is given only these as markup.
_TAG = re.compile(
    rf"""(
        <!--.*?(?:-->|$)                                    # a comment: <!-- note -->
        | <(?:!doctype|!\[|\?xml)[^<>]*>                    # a declaration: <!DOCTYPE html>
        | </[a-z][\w:-]*\s*>                                # any end tag: </p>
        | <[a-z][\w:-]*\s[\w\s:-]+=[^<>]*>                  # any start tag with an attribute's value: <a href="x">
        | <(?:{_ELEMENTS})(?:\s[\w\s-]*)?/?>                # a known element: <br/>
        | <{_HIDDEN}>(?=(?:(?!<{_HIDDEN}>).)*?</{_HIDDEN})  # a hidden element that is closed: <style>...</style>
        | <(?:[abipu]|(?-i:s))\s*/?>                        # an element of one letter: <b>
    )""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE | re.ASCII,
)
# A line's end in HTML source, unless a blank line or a typed bullet follows.
_SOURCE_WRAP = re.compile(r"(?<!\s)[^\S\n]*\n[^\S\n]*+(?![\n•]|[-*] |-[A-Z])")
_UNPARSABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")  # control codes, and halves of emoji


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
    """Return the aspects in a list, a mapping, either as JSON, `key:value|key:value` or `key#value*key#value`.

    HTML becomes plain text. Repeats, and aspects whose value is missing, are left out.
    Raises PoetError for a broken list or mapping.
    """
    if isinstance(written, str):
        written = _split_entries(written.strip())
    if isinstance(written, Mapping):
        written = list(written.items())
    if written is None:
        return []
    if not isinstance(written, list | tuple):
        written = [written]

    by_name: dict[str, Aspect] = {}
    for entry in written:
        is_hashable = isinstance(entry, (str, Aspect))
        by_name.update(_cached_aspects_by_name(entry) if is_hashable else _aspects_by_name(entry))
    return list(by_name.values())


def fold(text: str) -> str:
    """Return the text in lower case, with normal character widths and single spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def is_null(value: Any) -> bool:
    """Return whether a value is None, NaN, or a program's spelling of those."""
    if isinstance(value, str):
        return value.strip() in NULLS
    return value is None or value != value  # only NaN differs from itself


def plain_text(text: str, as_shown: bool = False) -> str:
    """Return the text without HTML tags and entities, and with a line for each block. Any other `<` or `&` stays.

    `as_shown` gives the lines that a browser shows: a list has bullets, and source that was wrapped is joined again.
    Raises PoetError if a table is too large to lay out.
    """
    if "&" in text:  # before tags, since some exports escape those too
        text = _ENTITY.sub(_unescape, text)
    if "<" not in text or not _TAG.search(text):
        return text

    from inscriptis import get_text
    from inscriptis.model.table import TableOutputLimitError

    if as_shown:
        text = _SOURCE_WRAP.sub(" ", text)
    pieces = _TAG.split(_UNPARSABLE.sub(" ", text))  # text and tags by turns
    pieces[::2] = (html.escape(piece, quote=False).replace("\n", "<br>") for piece in pieces[::2])
    try:
        return get_text("".join(pieces), _parser_config(BULLET_MARK if as_shown else "")).strip()
    except TableOutputLimitError:
        raise PoetError("an HTML table is too large to read") from None


def _unescape(entity: re.Match[str]) -> str:
    name = entity[1]
    is_known = name.startswith("#") or name in html5
    return html.unescape(f"&{name}") if is_known else f"&{name}"


@cache
def _parser_config(bullet: str) -> Any:
    """Return a layout with one kind of bullet, and no spaces around inline elements, which split Chinese words."""
    from inscriptis.css_profiles import CSS_PROFILES
    from inscriptis.model.config import ParserConfig
    from inscriptis.model.tag import CustomHtmlTagHandlerMapping

    def open_list_item(state: Any, attributes: Any) -> None:
        state.tags[-1].list_bullet = bullet

    handlers = CustomHtmlTagHandlerMapping({"li": open_list_item}, {})
    return ParserConfig(CSS_PROFILES["strict"], table_cell_separator=" ", custom_html_tag_handler_mapping=handlers)


def _split_entries(text: str) -> Any:
    """Return the list or mapping of entries that a string holds."""
    if _LITERAL_START.match(text):
        return _parse_literal(text)
    text = plain_text(text)  # first, since tags and entities hold colons and semicolons
    if _HASH_NOTATION.match(text):
        entries = _split_at_separators(text, key_marks="#")
        return [Aspect(*entry.split("#", 1)) if "#" in entry else entry for entry in entries]
    return _split_at_separators(text, key_marks=_COLONS)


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
