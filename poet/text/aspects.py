"""A shop's text and aspects, cleaned and parsed however they were written."""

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

# A shop's text without what its tools left in it: HTML, and the words that programs write for a missing value.

# In these letter cases only: `lining:none` and the brand NAN are values.
NULLS = frozenset(("None", "nan", "NaN", "NaT", "<NA>", "null", "NULL", "undefined", "\\N"))

_ENTITY = re.compile(r"&(?:amp;)?(#\d{1,7};|#[xX][\da-fA-F]{1,6};|\w+;)")  # some exports escape twice
_ELEMENTS = (
    "abbr|address|article|aside|big|blockquote|body|br|button|caption|center|code|col|colgroup|dd|del|details|div|dl|"
    "dt|em|figcaption|figure|font|footer|h[1-6]|head|header|hr|html|iframe|img|ins|label|li|main|mark|nav|nobr|o:p|ol|"
    "picture|pre|section|small|span|strike|strong|sub|summary|sup|table|tbody|td|tfoot|th|thead|"
    "tr|ul|video|wbr"
)
_UNSEEN = "(?:script|style|title)"  # a parser drops all that follows one that is never closed
# A parser would also take <UNK>, the size <S> and `a<b and c>d` for tags, so it is given only these as markup.
_TAG = re.compile(
    rf"""(
        <!--.*?(?:-->|$) | <(?:!doctype|!\[|\?xml)[^<>]*>  # a comment or a declaration
        | </[a-z][\w:-]*\s*>                               # any end tag
        | <[a-z][\w:-]*\s[\w\s:-]+=[^<>]*>                 # any start tag with an attribute's value
        | <(?:{_ELEMENTS})(?:\s[\w\s-]*)?/?>
        | <{_UNSEEN}>(?=(?:(?!<{_UNSEEN}>).)*?</{_UNSEEN})
        | <(?:[abipu]|(?-i:s))\s*/?>
    )""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE | re.ASCII,
)
_UNPARSABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")  # control codes, and halves of emoji


def is_null(value: Any) -> bool:
    """Whether it is None, NaN, or a program's spelling of those."""
    return value.strip() in NULLS if isinstance(value, str) else value is None or value != value


def plain_text(text: str) -> str:
    """Without tags and entities, and with a line for each block. Any other `<` or `&` stays."""
    if "&" in text:  # before tags, since some exports escape those too
        text = _ENTITY.sub(_character, text)
    if "<" not in text or not _TAG.search(text):
        return text
    from inscriptis import get_text
    from inscriptis.model.table import TableOutputLimitError

    pieces = _TAG.split(_UNPARSABLE.sub(" ", text))
    pieces[::2] = (html.escape(piece, quote=False).replace("\n", "<br>") for piece in pieces[::2])
    try:
        return get_text("".join(pieces), _layout()).strip()
    except TableOutputLimitError:
        raise PoetError("an HTML table is too large to read") from None


def _character(entity: re.Match[str]) -> str:
    is_known = entity[1].startswith("#") or entity[1] in html5
    written = f"&{entity[1]}"
    return html.unescape(written) if is_known else written


@cache
def _layout() -> Any:
    """No bullets, and no spaces around inline elements, which would split Chinese words."""
    from inscriptis.css_profiles import CSS_PROFILES
    from inscriptis.model.config import ParserConfig
    from inscriptis.model.tag import CustomHtmlTagHandlerMapping

    no_bullets = CustomHtmlTagHandlerMapping({"li": lambda state, attributes: None}, {})
    return ParserConfig(CSS_PROFILES["strict"], table_cell_separator=" ", custom_html_tag_handler_mapping=no_bullets)


# A product's aspects, however a catalogue or a caller writes them.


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
