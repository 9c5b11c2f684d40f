"""Turn a shop's HTML into text, and leave alone what only looks like it."""

import html
import re
from html.entities import html5

from poet.text.layout import tidy_lines

MAX_MARKUP_LENGTH = 200_000  # of a cell, so that a huge one is refused without being parsed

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
_NUMBERED_LIST = re.compile(r"(</?)ol\b", re.IGNORECASE)
_NOT_SHOWN = ["title", "[hidden]", '[style*="display:none"]', '[style*="display: none"]']
_UNPARSABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")  # control codes, and halves of emoji
_CONTROL_CODE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x09\x0b-\x1f\x7f\u200b\ufeff]")  # a model would learn them


def shown_text(markup: str) -> str:
    """Return HTML or typed text as the paragraphs and bullets that a reader sees."""
    return tidy_lines(_CONTROL_CODE.sub(" ", plain_text(markup, as_shown=True)))


def plain_text(text: str, as_shown: bool = False) -> str:
    """Return the text without HTML tags and entities, and with a line for each block. Any other `<` or `&` stays.

    `as_shown` gives the lines that a browser shows: a list has bullets, and source that was wrapped is joined again.
    """
    if "&" in text:  # before tags, since some exports escape those too
        text = _ENTITY.sub(_unescape, text)
    if "<" not in text or not _TAG.search(text):
        return text

    from resiliparse.extract.html2text import extract_plain_text

    if as_shown and "\n" in text:
        text = _SOURCE_WRAP.sub(" ", text)
    pieces = _TAG.split(_UNPARSABLE.sub(" ", text))  # text and tags by turns
    pieces[::2] = (piece and html.escape(piece, quote=False).replace("\n", "<br>") for piece in pieces[::2])
    markup = _NUMBERED_LIST.sub(r"\1ul", "".join(pieces))  # one kind of bullet
    shown = extract_plain_text(markup, list_bullets=as_shown, alt_texts=False, skip_elements=_NOT_SHOWN)
    return shown.replace("\t\t", " ").strip()  # between a table's cells


def _unescape(entity: re.Match[str]) -> str:
    name = entity[1]
    is_known = name.startswith("#") or name in html5
    return html.unescape(f"&{name}") if is_known else f"&{name}"
