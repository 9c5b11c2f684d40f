"""Reads the claims that a text makes, in the same way for a caption and for aspects.

A claim is a short string: "silk", "imitation leather", "no wool", "95% cotton", "waterproof", "40 cm" or "3".
Every pattern here is for normalised text.
"""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from poet.text.terms import HAN, compile_prefixes, compile_terms, read_word_list

MATERIALS_FILE = Path(__file__).with_name("materials.txt")
PROPERTIES_FILE = Path(__file__).with_name("properties.txt")

CONTEXT_LENGTH = 40  # the characters before a name that can deny it
NUMBER = re.compile(r"(?<![a-z\d.])\d+(?:\.\d+)?")  # 40 or 2.5, but not the 20 in p20

# Imitations.
IMITATION_PREFIX = (
    "仿|合成|超纤"  # 仿真丝
    "|人造(?![棉丝毛革])"  # 人造麂皮, but 人造棉 is a material of its own
    "|类(?=真丝|羊绒)"  # 类羊绒
    "|(?:imitation|faux|vegan|synthetic|fake|artificial|man[ -]made|pu|polyurethane|bonded)[ -]?"  # faux leather
)
_IMITATION_SUFFIX = re.compile(r"[ -](?:look|like|effect|feel)(?![a-z])")  # leather-look

# Denials.
_CHINESE_DENIAL = (
    "不含有?|不添加|未添加|未使用|不使用|不是|并非|没有|不可以?|不能|不宜|不支持|不建议|禁止|请?勿|[不无非零]"
)
_ENGLISH_DENIAL = r"(?<![a-z])(?:no|not|non|never|without|free of|free from|don['’]t|cannot)[ -]"
_DENIAL_BEFORE = re.compile(
    rf"(?:{_CHINESE_DENIAL}"  # 不含羊毛
    rf"|{_ENGLISH_DENIAL}(?:(?:be|any|real|contain) )?)"  # no wool; without any wool
    r"(?:[纯全]|pure )?$"  # 非纯棉
)
_REST_OF_KEY = (
    r"(?:[^|:, ]{0,6}| [a-z ]{0,10})"  # the 功能 of 防水功能:无, or the " coating" of "waterproof coating:no"
)
_NEGATIVE_VALUE = r"(?:[否无不没]|(?:no?|none|false|0)(?![a-z\d./]))"
_DENIAL_AFTER = re.compile(
    r"[ -]free(?![a-z])"  # wool-free
    rf"|{_REST_OF_KEY}: ?{_NEGATIVE_VALUE}"  # 是否防水:否
)
_LIST_SEPARATOR = re.compile(r" ?(?:[、/和及与或]|, (?:n?or |and )?|n?or |and )")  # no silk, wool or fur

# Where aspects are read, a name counts for nothing if its clause may deny it, or say that it only feels so.
_DOUBT_BEFORE = re.compile(
    r"(?:不(?!锈)|[无非未没勿]|禁止|避免)[^|,;。: ]*$"  # 不含任何美利奴羊毛, but 不锈钢 is steel
    r"|(?:(?<![a-z])(?:no|not|never|without|avoid)|n['’]t) [^|,;.]*$"  # not made of silk
)
_DOUBT_AFTER = re.compile(
    r"[感般纹]"  # 羊绒感
    r"|-? (?:and|or|&) [a-z]+[ -]free"  # wool and silk free
)

# Shares of a material. One without a figure means 100%.
_SHARE = re.compile(
    r"(?<![\d.])(?P<digits>\d+(?:\.\d+)?) ?(?:%|per ?cent)"  # 95%
    r"|百分之(?P<words>(?!百)[一二三四五六七八九十点]+)"  # 百分之九十五
    r"|(?P<adjacent>(?<![安完齐周])全|(?<![a-z])all[ -])"  # 全棉 and "all wool", only right before the name; not 安全
    r"|(?<![清单])纯(?![色白黑手净真朴粹])"  # 纯棉, but not 清纯 or 纯色
    r"|百分之?百"  # 百分百
    r"|(?<![a-z])(?:pure|entirely)(?![a-z])"  # pure silk
)
_FROM_NAME_TO_SHARE = re.compile(
    r"\)?"  # (氨纶)5%
    r"(?:含量|成分|占比| content)?"  # 棉含量95%
    r"[ :(]{0,2}"  # cashmere (5%)
    r"(?:量|高达|达到|达|约|为|占)?"  # 棉含量高达95%
)
_FROM_SHARE_TO_NAME = re.compile(
    r",?[ -]?(?:of |的)?"  # 95%的棉
    rf"(?:[a-z]+ |(?:(?![和及与的])[{HAN}]){{1,3}})?"  # one modifier: 95% combed cotton; 95%精梳棉
)
_SHARE_AFTER_A_NAME = re.compile(f"[{HAN})].*% ")  # the 皮30% of 桑皮30% 棉70%
_QUALIFIERS = {"organic", "recycled"}  # a share passes through them to the material
_SHARE_ENDINGS = ("纯", "全", "%")

# Units, each with its spellings.
_UNITS = {
    "mm": "mm|毫米",
    "cm": "cm|厘米|公分",
    "m": "m|米|metres?|meters?",
    "inch": "inch(?:es)?|英寸|寸",
    "g": "g|克|grams?",
    "kg": "kg|千克|公斤",
    "ml": "ml|毫升",
    "l": "l|升|litres?|liters?",
    "years": "years?|年",
    "hours": "hours?|小时",
    "°": "°|degrees|度",
}
_UNIT_GROUPS = "|".join(f"({spellings})" for spellings in _UNITS.values())
_UNIT = re.compile(f"[ -]?(?:{_UNIT_GROUPS})(?![a-z])")
_UNIT_BY_GROUP: dict[int | None, str] = dict(enumerate(_UNITS, start=1))


class ClaimTerms(NamedTuple):
    """The names in some word lists, and what they claim."""

    names: list[str]
    claims: Mapping[str, frozenset[str]]  # by the `compact` form of a name


@cache
def read_claim_terms(*files: Path) -> ClaimTerms:
    """Read word lists in which a name claims the first name of each line that it is on. An exception claims nothing."""
    names: list[str] = []
    claims = defaultdict[str, frozenset[str]](frozenset)
    for word_list in map(read_word_list, files):
        names += word_list.terms + word_list.exceptions
        for line in word_list.lines:
            for name in line:
                claims[compact(name)] |= {line[0]}
        for name in word_list.exceptions:
            claims[compact(name)] = frozenset()
    return ClaimTerms(names, dict(claims))


@cache
def built_in_terms() -> ClaimTerms:
    """Return the materials and properties that the guard knows without any catalogue."""
    return read_claim_terms(MATERIALS_FILE, PROPERTIES_FILE)


@cache
def harmless_prefixes() -> re.Pattern[str]:
    """Return a pattern for a text's ending that may yet become a phrase that claims nothing, such as "lace-up"."""
    names, claims = built_in_terms()
    return compile_prefixes(name for name in names if not claims[compact(name)] and len(name) > 1)


def compact(name: str) -> str:
    """Return a name without its spaces and hyphens."""
    return name.replace(" ", "").replace("-", "")


def strip_zeros(number: str) -> str:
    """Return a number without the zeros that end its decimals: "95.0" gives "95"."""
    return number.rstrip("0").rstrip(".") if "." in number else number


@dataclass
class _Mention:
    """One place where a text names a material, a property or a brand."""

    start: int
    end: int
    claims: frozenset[str]
    is_denied: bool
    has_share: bool = False


class ClaimReader:
    """Finds claims in text. It knows the built-in materials and properties, and any extra names that it is given."""

    def __init__(self, extra_names: Iterable[str] = ()) -> None:
        self._names = _compile_names(tuple(extra_names))

    def read(self, text: str, as_evidence: bool = False) -> set[str]:
        """Return the claims of a normalised text. `as_evidence` leaves out whatever the text may not mean."""
        mentions = list(self._mentions(text, as_evidence))
        claims = _read_shares(text, mentions)  # first, since a share of 0% denies its material
        for mention in mentions:
            for claim in mention.claims:
                claims.add(f"no {claim}" if mention.is_denied else claim)
        claims.update(_read_quantities(text))
        return claims

    def _mentions(self, text: str, as_evidence: bool) -> Iterator[_Mention]:
        previous = None
        for match in self._names.finditer(text):
            claims = _claims_of_name(match, text)
            if not claims:
                continue
            start, end = match.span()
            is_denied = _is_denied(text, start, end, previous)
            if as_evidence and not is_denied and _is_doubtful(text, start, end, previous):
                continue
            previous = _Mention(start, end, claims, is_denied)
            yield previous


@lru_cache(maxsize=4)
def _compile_names(extra_names: tuple[str, ...]) -> re.Pattern[str]:
    names = compile_terms([*built_in_terms().names, *extra_names])
    return re.compile(f"(?P<imitation>{IMITATION_PREFIX})?(?P<name>{names.pattern})")


def _claims_of_name(match: re.Match[str], text: str) -> frozenset[str]:
    name = compact(match["name"])
    built_in = built_in_terms().claims
    claims = built_in.get(name, frozenset([name]))  # an extra name claims itself
    if not claims and text.endswith(_SHARE_ENDINGS, 0, match.start()):  # 棉衣 is a padded coat, but 纯棉衣 is cotton
        claims = built_in.get(name[:-1], frozenset())
    if match["imitation"] or _IMITATION_SUFFIX.match(text, match.end()):
        return frozenset(f"imitation {claim}" for claim in claims)
    return claims


def _is_denied(text: str, start: int, end: int, previous: _Mention | None) -> bool:
    """Return whether the name at this span is denied, by itself or as the next entry of a denied list."""
    if previous and previous.is_denied and _LIST_SEPARATOR.fullmatch(text, previous.end, start):
        return True
    context_start = max(0, start - CONTEXT_LENGTH)
    return bool(_DENIAL_BEFORE.search(text, context_start, start) or _DENIAL_AFTER.match(text, end))


def _is_doubtful(text: str, start: int, end: int, previous: _Mention | None) -> bool:
    context_start = max(0, start - CONTEXT_LENGTH)
    if previous and not previous.is_denied:  # the 不 of 不起球 denies no other name
        context_start = max(context_start, previous.end)
    return bool(_DOUBT_BEFORE.search(text, context_start, start) or _DOUBT_AFTER.match(text, end))


def _read_shares(text: str, mentions: list[_Mention]) -> set[str]:
    """Return claims such as "95% cotton", and mark the mentions that have a share or that a share of 0% denies."""
    stated = [mention for mention in mentions if not mention.is_denied]
    claims = set()
    for share in _SHARE.finditer(text):
        figure = share["digits"] or share["words"]
        amount = strip_zeros(figure or "100")
        owner = _owner_of_figure(share, stated, text) if figure else _owner_after(share, stated, text)
        if owner is None:
            if figure:
                claims.add(f"{amount}%")
        elif amount == "0":
            owner.is_denied = True
        else:
            owner.has_share = True
            materials = (owner.claims - _QUALIFIERS) or owner.claims
            claims.add(f"{amount}% {' and '.join(sorted(materials))}")
    return claims


def _owner_of_figure(share: re.Match[str], mentions: list[_Mention], text: str) -> _Mention | None:
    """Return the material that a figure belongs to: the one before it, as in 棉95%, or else the one after it."""
    if count := _count_before(share, mentions):
        before = mentions[count - 1]
        if not before.has_share and _FROM_NAME_TO_SHARE.fullmatch(text, before.end, share.start()):
            return before
    if _SHARE_AFTER_A_NAME.match(text, max(0, share.start() - 1), share.end() + 1):
        return None  # it follows a material that is not listed
    return _owner_after(share, mentions, text)


def _owner_after(share: re.Match[str], mentions: list[_Mention], text: str) -> _Mention | None:
    """Return the material right after a share. It may be the second name, as in "pure organic cotton"."""
    count = _count_before(share, mentions)
    following = mentions[count : count + 2]
    if share["adjacent"] and not (following and following[0].start == share.end()):  # as in "all-over lace"
        return None
    near = [mention for mention in following if _FROM_SHARE_TO_NAME.fullmatch(text, share.end(), mention.start)]
    for mention in near:
        if mention.claims - _QUALIFIERS:
            return mention
    return near[0] if near else None


def _count_before(share: re.Match[str], mentions: list[_Mention]) -> int:
    return bisect(mentions, share.start(), key=lambda mention: mention.start)


def _read_quantities(text: str) -> Iterator[str]:
    """Yield the numbers other than shares, each with its unit if that is a known one."""
    for number in NUMBER.finditer(text):
        if unit := _UNIT.match(text, number.end()):
            yield f"{strip_zeros(number[0])} {_UNIT_BY_GROUP[unit.lastindex]}"
        elif not _SHARE.match(text, number.start()):
            yield strip_zeros(number[0])
