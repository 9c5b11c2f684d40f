"""Take out of a shop's descriptions what is not about the product: shipping notes, links and size tables."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from poet.text.layout import BULLET_MARK
from poet.text.markup import MAX_MARKUP_LENGTH, shown_text

MIN_PRODUCTS = 3  # that share a sentence about the shop
MIN_TEXTS = 5  # different ones that share any other sentence, which must also be MIN_SHARE of all
MIN_SHARE = 0.25
MIN_NUMBERS_IN_A_TABLE = 0.4  # of its cells, for it to be a size table

_SENTENCE_END = re.compile(r"(?<=[.!?] )|(?<=[。！？])")
_ABOUT_THE_SHOP = re.compile(
    r"""\b(shipping|shipped|ships|dispatch\w*|(free|next.day|standard|express)\ delivery|(business|working)\ days
        | returns|refunds?|exchanges|checkout|coupon|(size|sizing)\ (chart|guide)
        | click\ here|(contact|call|email|follow)\ us|customer\ (service|care))\b
    | https?://|www\.
    | 包邮|发货|快递|运费|退换|退货|退款|无理由|客服|售后|本店|下单|优惠券|尺码表|色差|手工测量""",
    re.IGNORECASE | re.VERBOSE,
)
_LINK_TEXT = re.compile(r"<a\s[^<>]*>([^<>]{4,})</a>", re.IGNORECASE)
_TABLE = re.compile(r"<table\b(?:(?!<table\b).)*?</table>", re.IGNORECASE | re.DOTALL)
_TABLE_CELL = re.compile(r"<t[dh]\b[^<>]*>(?:\s|<[^<>]*>)*+([^<>]*)", re.IGNORECASE)


class Cleaned(NamedTuple):
    texts: list[str]
    boilerplate: list[str]  # the sentences that were taken out, the most common first


def without_boilerplate(markups: Sequence[str]) -> Cleaned:
    """Return each product's description as text, less the sentences that the shop repeats under many."""
    products = Counter(markups)
    texts = {markup: _as_text(markup) for markup in products}
    in_products = Counter[str]()
    in_texts = Counter[str]()  # colours of one product share their whole text, which is no boilerplate
    with_links: set[str] = set()
    for markup, text in texts.items():
        sentences = {sentence.strip() for line in text.split("\n") for sentence in _SENTENCE_END.split(line)} - {""}
        in_texts.update(sentences)
        in_products.update(dict.fromkeys(sentences, products[markup]))
        for link in _LINK_TEXT.findall(markup):
            label = shown_text(link)
            with_links.update(sentence for sentence in sentences if label and label in sentence)

    def is_boilerplate(sentence: str) -> bool:
        if _ABOUT_THE_SHOP.search(sentence):
            return True
        if sentence.startswith(BULLET_MARK):  # a feature, however common, and even if it links to a glossary
            return False
        return sentence in with_links or in_texts[sentence] >= max(MIN_TEXTS, MIN_SHARE * len(texts))

    shared = [sentence for sentence, count in in_products.most_common() if count >= MIN_PRODUCTS]
    boilerplate = dict.fromkeys(filter(is_boilerplate, shared))
    if boilerplate:
        texts = {markup: _without(text, boilerplate) for markup, text in texts.items()}
    return Cleaned([texts[markup] for markup in markups], list(boilerplate))


def _as_text(markup: str) -> str:
    """A huge cell is returned as it is, so that only its own row is refused for it."""
    return markup if len(markup) > MAX_MARKUP_LENGTH else shown_text(_TABLE.sub(_unless_sizes, markup))


def _unless_sizes(table: re.Match[str]) -> str:
    cells = _TABLE_CELL.findall(table[0])
    numbers = sum(cell[:1].isdigit() for cell in cells)
    has_several_columns = len(cells) > 2 * table[0].lower().count("<tr")  # two make a list of specifications
    return "<br>" if has_several_columns and numbers >= MIN_NUMBERS_IN_A_TABLE * len(cells) else table[0]


def _without(text: str, boilerplate: dict[str, None]) -> str:
    lines = []
    for line in text.split("\n"):
        kept = [sentence for sentence in _SENTENCE_END.split(line) if sentence.strip() not in boilerplate]
        lines.append("".join(kept).strip())
    return "\n".join(filter(None, lines))
