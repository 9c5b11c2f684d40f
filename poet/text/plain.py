"""A shop's text without what its tools left in it: HTML, and the words that programs write for a missing value."""

import html
import re
from functools import cache
from html.entities import html5
from typing import Any

from poet.errors import PoetError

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
