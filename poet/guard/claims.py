"""What a text claims, by the same reading for a caption and for aspects.

A claim is a short string: "silk", "imitation leather", "no wool", "95% cotton", "waterproof", "40 cm" or "3".
"""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache

from poet.text.terms import HAN, any_of, starts_of, word_list

IMITATION = (
    "仿|人造(?![棉丝毛革])|合成|超纤|类(?=真丝|羊绒)"
    "|(?:imitation|faux|vegan|synthetic|fake|artificial|man[ -]made|pu|polyurethane|bonded)[ -]?"
)
NUMBER = re.compile(r"(?<![a-z\d.])\d+(?:\.\d+)?")
NEARBY = 40  # the characters around a name that can deny it or give its share

_LIKENESS = re.compile(r"[ -](?:look|like|effect|feel)(?![a-z])")
_DENIAL_BEFORE = re.compile(
    r"(?:不含有?|不添加|未添加|未使用|不使用|不是|并非|没有|不可以?|不能|不宜|不支持|不建议|禁止|请?勿|[不无非零]"
    r"|(?<![a-z])(?:no|not|non|never|without|free of|free from|don['’]t|cannot)[ -](?:(?:be|any|real|contain) )?)"
    r"(?:[纯全]|pure )?$"
)
_DENIAL_AFTER = re.compile(
    r"[ -]free(?![a-z])|(?:[^|:, ]{0,6}| [a-z ]{0,10}): ?(?:[否无不没]|(?:no?|none|false|0)(?![a-z\d./]))"
)
_LISTING = re.compile(r" ?(?:[、/和及与或]|, (?:n?or |and )?|n?or |and )")
# Where aspects are read, a name counts for nothing if its clause may deny it, or say that it only feels so.
_DOUBT_BEFORE = re.compile(
    r"(?:不(?!锈)|[无非未没勿]|禁止|避免)[^|,;。: ]*$|(?:(?<![a-z])(?:no|not|never|without|avoid)|n['’]t) [^|,;.]*$"
)
_DOUBT_AFTER = re.compile(r"[感般纹]|-? (?:and|or|&) [a-z]+[ -]free")

_SHARE = re.compile(
    r"(?<![\d.])(?P<digits>\d+(?:\.\d+)?) ?(?:%|per ?cent)|百分之(?P<words>(?!百)[一二三四五六七八九十点]+)"
    r"|(?P<adjacent>(?<![安完齐周])全|(?<![a-z])all[ -])"
    r"|(?<![清单])纯(?![色白黑手净真朴粹])|百分之?百|(?<![a-z])(?:pure|entirely)(?![a-z])"
)
_UP_TO_SHARE = re.compile(r"\)?(?:含量|成分|占比| content)?[ :(]{0,2}(?:量|高达|达到|达|约|为|占)?")
_FROM_SHARE = re.compile(rf",?[ -]?(?:of |的)?(?:[a-z]+ |(?:(?![和及与的])[{HAN}]){{1,3}})?")
_QUALIFIERS = {"organic", "recycled"}  # a share passes through them to the material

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
_UNIT = re.compile("[ -]?(?:{})(?![a-z])".format("|".join(f"({names})" for names in _UNITS.values())))

Meanings = Mapping[str, frozenset[str]]  # what each name claims, by its `compact` form


def compact(name: str) -> str:
    return re.sub("[ -]", "", name)


@cache
def listed(*files: str) -> tuple[list[str], Meanings]:
    """Every name in these word lists, and what each claims: the first name of each line that it is on."""
    names: list[str] = []
    meanings = defaultdict[str, frozenset[str]](frozenset)
    for lines, harmless in map(word_list, files):
        for line in lines:
            names += line
            meanings.update({compact(name): meanings[compact(name)] | {line[0]} for name in line})
        names += harmless
        meanings.update(dict.fromkeys(map(compact, harmless), frozenset()))
    return names, dict(meanings)


def built_in() -> tuple[list[str], Meanings]:
    return listed("materials.txt", "properties.txt")


@cache
def unfinished_names() -> re.Pattern[str]:
    """An ending that may yet become a phrase that claims nothing."""
    names, meanings = built_in()
    return starts_of(name for name in names if not meanings[compact(name)] and len(name) > 1)


@dataclass
class _Mention:
    start: int
    end: int
    claims: frozenset[str]
    is_denied: bool
    has_share: bool = False


@lru_cache(maxsize=4)
def _names_pattern(more_names: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(f"({IMITATION})?({any_of([*built_in()[0], *more_names]).pattern})")


class ClaimReader:
    """Reads normalised text. It knows the built-in materials and properties, and any further names that it is given."""

    def __init__(self, more_names: Iterable[str] = ()) -> None:
        self.names = _names_pattern(tuple(more_names))

    def __call__(self, text: str, as_evidence: bool = False) -> set[str]:
        """`as_evidence` leaves out whatever the text may not mean."""
        mentions = list(self._mentions(text, as_evidence))
        stated = [mention for mention in mentions if not mention.is_denied]
        shares = set()
        for share in _SHARE.finditer(text):
            amount = shortest(share["digits"] or share["words"] or "100")
            is_figure = bool(share["digits"] or share["words"])
            if not (owner := _owner(share, is_figure, stated, text)):
                shares.update([f"{amount}%"] if is_figure else [])
            elif amount == "0":
                owner.is_denied = True
            else:
                owner.has_share = True
                shares.add(f"{amount}% {' and '.join(sorted(owner.claims - _QUALIFIERS or owner.claims))}")
        names = {f"no {claim}" if mention.is_denied else claim for mention in mentions for claim in mention.claims}
        return names | shares | set(_quantities(text))

    def _mentions(self, text: str, as_evidence: bool) -> Iterator[_Mention]:
        previous = None
        for found in self.names.finditer(text):
            start, end = found.span()
            if not (claims := self._claims(found, text)):
                continue
            before = max(0, start - NEARBY)
            is_denied = bool(_DENIAL_BEFORE.search(text, before, start) or _DENIAL_AFTER.match(text, end))
            if previous and previous.is_denied and _LISTING.fullmatch(text, previous.end, start):
                is_denied = True
            before = max(before, previous.end if previous and not previous.is_denied else 0)  # 不起球 denies no other
            if (
                as_evidence
                and not is_denied
                and (_DOUBT_BEFORE.search(text, before, start) or _DOUBT_AFTER.match(text, end))
            ):
                continue
            previous = _Mention(start, end, claims, is_denied)
            yield previous

    def _claims(self, found: re.Match[str], text: str) -> frozenset[str]:
        name = compact(found[2])
        claims = built_in()[1].get(name, frozenset([name]))
        if not claims and text.endswith(("纯", "全", "%"), 0, found.start()):  # 棉衣 is a padded coat, 纯棉衣 is cotton
            claims = built_in()[1].get(name[:-1], frozenset())
        is_imitation = found[1] or _LIKENESS.match(text, found.end())
        return frozenset(f"imitation {claim}" for claim in claims) if is_imitation else claims


def _owner(share: re.Match[str], is_figure: bool, mentions: list[_Mention], text: str) -> _Mention | None:
    """The material that a share belongs to: the one before it, as in 棉95%, or else the one after it."""
    place = bisect(mentions, share.start(), key=lambda mention: mention.start)
    if is_figure and place:
        before = mentions[place - 1]
        if not before.has_share and _UP_TO_SHARE.fullmatch(text, before.end, share.start()):
            return before
    if is_figure and re.match(f"[{HAN})].*% ", text[max(0, share.start() - 1) : share.end() + 1]):
        return None  # as in 桑皮30% 棉70%, it follows a material that is not listed
    following = mentions[place : place + 2]
    if share["adjacent"] and not (following and following[0].start == share.end()):  # as in "all-over lace"
        return None
    after = [mention for mention in following if _FROM_SHARE.fullmatch(text, share.end(), mention.start)]
    return next((mention for mention in after if mention.claims - _QUALIFIERS), next(iter(after), None))


def _quantities(text: str) -> Iterator[str]:
    """Numbers other than shares, each with its unit if that is a known one."""
    for number in NUMBER.finditer(text):
        if unit := _UNIT.match(text, number.end()):
            yield f"{shortest(number[0])} {list(_UNITS)[(unit.lastindex or 1) - 1]}"
        elif not _SHARE.match(text, number.start()):
            yield shortest(number[0])


def shortest(number: str) -> str:
    return number.rstrip("0").rstrip(".") if "." in number else number
