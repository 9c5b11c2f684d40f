"""What a text claims, by the same reading for a caption and for aspects.

A claim is a short string: "silk", "imitation leather", "no wool", "95% cotton", "waterproof", "40 cm" or "3".
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache

from poet.text.terms import HAN, any_of, starts_of, word_list

IMITATION = "仿|人造(?![棉丝毛革])|合成|(?:imitation|faux|vegan|synthetic|fake|pu)[ -]?"
NUMBER = re.compile(r"(?<![a-z\d.])\d+(?:\.\d+)?")

_DENIAL_BEFORE = re.compile(
    r"(?:不含有?|不添加|未添加|未使用|不使用|不是|并非|没有|不可以?|不能|不宜|不支持|不建议|禁止|请?勿|[不无非零]"
    r"|(?<![a-z])(?:no|not|non|never|without|free of|free from|don['’]t|cannot)[ -](?:(?:be|any|real|contain) )?)$"
)
_DENIAL_AFTER = re.compile(r"[ -]free(?![a-z])|[^|:,]{0,8}: ?(?:[否无不]|(?:no|none|false|0)(?![a-z\d.]))")
_LISTING = re.compile(r" ?(?:[、/和及与或]|, (?:n?or |and )?|n?or |and )")

_SHARE = re.compile(r"(?<![\d.])(\d+(?:\.\d+)?) ?%|[纯全]|百分之?百|(?<![a-z])(?:pure|entirely|all(?=-))(?![a-z])")
_UP_TO_SHARE = re.compile(r"\)?(?:含量|成分|占比| content)?[ :(]{0,2}(?:量|高达|达到|达|约|为|占)?")
_FROM_SHARE = re.compile(rf"[ -]?(?:of |的)?(?:[a-z]+ |(?![和及与])[{HAN}]{{2}})?")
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

    def __call__(self, text: str) -> set[str]:
        mentions = list(self._mentions(text))
        claims = set(_quantities(text))
        for mention in mentions:
            claims |= {f"no {claim}" if mention.is_denied else claim for claim in mention.claims}
        for share in _SHARE.finditer(text):
            percent = f"{shortest(share[1] or '100')}%"
            if owner := _owner(share, mentions, text):
                owner.has_share = True
                claims.add(f"{percent} {' and '.join(sorted(owner.claims - _QUALIFIERS or owner.claims))}")
            elif share[1]:
                claims.add(percent)
        return claims

    def _mentions(self, text: str) -> Iterator[_Mention]:
        previous = None
        for found in self.names.finditer(text):
            name = compact(found[2])
            claims = built_in()[1].get(name, frozenset([name]))
            if found[1]:
                claims = frozenset(f"imitation {claim}" for claim in claims)
            is_denied = bool(_DENIAL_BEFORE.search(text, 0, found.start()) or _DENIAL_AFTER.match(text, found.end()))
            if previous and previous.is_denied and _LISTING.fullmatch(text, previous.end, found.start()):
                is_denied = True
            if claims:
                previous = _Mention(found.start(), found.end(), claims, is_denied)
                yield previous


def _owner(share: re.Match[str], mentions: list[_Mention], text: str) -> _Mention | None:
    """The material that a share belongs to: the one before it, as in 棉95%, or else the one after it."""
    stated = [mention for mention in mentions if not mention.is_denied]
    before = [m for m in stated if m.end <= share.start() and _UP_TO_SHARE.fullmatch(text, m.end, share.start())]
    if share[1] and before and not before[-1].has_share:
        return before[-1]
    if share[1] and re.match(f"[{HAN})].*% ", text[max(0, share.start() - 1) : share.end() + 1]):
        return None  # as in 桑皮30% 棉70%, it follows a material that is not listed
    after = [m for m in stated if m.start >= share.end() and _FROM_SHARE.fullmatch(text, share.end(), m.start)]
    if not share[1]:  # 纯色棉布 is no pure cotton
        after = [m for m in after if text[share.end() : m.start].isascii()]
    return next((mention for mention in after if mention.claims - _QUALIFIERS), next(iter(after), None))


def _quantities(text: str) -> Iterator[str]:
    """Numbers other than shares, each with its unit if that is a known one."""
    for number in NUMBER.finditer(text):
        if unit := _UNIT.match(text, number.end()):
            yield f"{shortest(number[0])} {list(_UNITS)[(unit.lastindex or 1) - 1]}"
        elif not text[number.end() :].lstrip().startswith("%"):
            yield shortest(number[0])


def shortest(number: str) -> str:
    return number.rstrip("0").rstrip(".") if "." in number else number
