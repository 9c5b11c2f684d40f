"""What the guard learns from a catalogue, and its verdict on what a caption states about one product."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Self

from poet.guard.claims import NUMBER, ClaimReader, built_in, compact, listed, shortest, unfinished_names
from poet.guard.constraints import Check
from poet.text.aspects import Aspect
from poet.text.segmentation import SENTENCE_ENDS
from poet.text.terms import any_of, key_meaning, normalised, word_list
from poet.utils.files import Record

_MATERIAL_KEY = re.compile("(材质|面料|成分|material|fabric|composition)$")
_BRAND_KEY = re.compile("(品牌|brand)$")
_COLOUR_KEY = re.compile("颜色|colou?r")
_LINING = re.compile("里料|内里|里衬|内衬|衬里|lin(?:ing|ed)")
_AS_A_PART = re.compile(f"{_LINING.pattern}|含|混纺|添加|加入|blend|contain|content")
_PLACEHOLDERS = {"其他", "其它", "other", "others", "none", "unknown", "n/a", "图片色", "如图", "花色", "multi"}
_DIGITS = str.maketrans("一二三四五六七八九", "123456789")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_MODEL_NUMBER = re.compile(r"(?<![a-z\d])[a-z]+\d[a-z\d]*")
_LAST_NUMBER = re.compile(r"(\d+(?:\.\d+)?)(?: ?%)?$")
# Similes, and what to wear with the product, say nothing of it. Each ends at the other garment.
_ASIDE = re.compile(
    "(?<![易好百])(?:搭配|配上|搭上)(?!的)(?:(?!面料|材质)[^,.;。]){0,8}?[裤裙鞋靴包衫套](?![摆身腿脚腰口面底边头袖])"
    "|[如像][^,.;。]{1,6}?(?:般|一样)"
    r"|(?:goes|pairs?|wear it)(?: [a-z]+)? with (?:(?!(?:and|in|is|its?|this) )[a-z-]+ ){0,3}?"
    r"(?:jeans|trousers|pants|shorts|leggings|(?:skirt|jacket|coat|shirt|blouse|top|boot|shoe|sandal|bag|belt)s?)\b"
)
MAIN_SHARE = 30  # in percent
# A value contradicts another of its key only if products have one such value, and descriptions name it only then.
LEAST_MENTIONS = 5
LEAST_AGREEMENT = 0.85

Products = Sequence[tuple[Sequence[Aspect], Sequence[str]]]  # their aspects and descriptions


@dataclass(frozen=True)
class Lexicon(Record):
    """What the training catalogue adds to the built-in word lists."""

    materials: list[str] = field(default_factory=list)
    brands: list[str] = field(default_factory=list)  # and the names of products
    rivals: dict[str, list[str]] = field(default_factory=dict)  # by key: values that exclude each other
    full_stop: str = ""  # with which nearly all descriptions end, if they do

    @classmethod
    def of_aspects(cls, aspects: Iterable[Aspect]) -> Self:
        values = _by_key(aspects)
        known = any_of(built_in()[0])
        materials = {value for key in values if _MATERIAL_KEY.search(key) for value in values[key]}
        return cls([name for name in _usable(materials) if not known.search(name)], _usable(_brands(values)))

    @classmethod
    def fit(cls, products: Products) -> Self:
        listings = [_by_key(aspects) for aspects, _ in products]
        rivals = {key: _rivals(key, listings, products) for key in sorted(set().union(*listings))}
        named = cls.of_aspects(aspect for aspects, _ in products for aspect in aspects)
        product_names = {
            name
            for listing, (_, texts) in zip(listings, products, strict=True)
            for name in listing.get("name", ())
            if name in normalised(" | ".join(texts))
        }
        short_names = {
            name[:-1]  # the brand 海鸥表 is written 海鸥手表
            for listing, (_, texts) in zip(listings, products, strict=True)
            for name in _brands(listing)
            if not name.isascii() and name not in (text := normalised(" | ".join(texts))) and name[:-1] in text
        }
        brands = _usable({*named.brands, *short_names, *product_names})
        seen = _mentions(any_of([*named.materials, *brands]), products)

        def distinctive(names: list[str]) -> list[str]:
            """A name that descriptions mostly use without the aspect is an everyday word, such as the brand Only."""
            return [name for name in names if seen[name, False] <= max(2, seen[name, True])]

        rivals = {key: values for key, values in rivals.items() if values}
        return cls(distinctive(named.materials), distinctive(brands), rivals, _usual_full_stop(products))

    @cached_property
    def reader(self) -> ClaimReader:
        return ClaimReader(map(normalised, [*self.materials, *self.brands]))

    @cached_property
    def rival_patterns(self) -> dict[str, re.Pattern[str]]:
        return {key_meaning(key): any_of(map(normalised, values)) for key, values in self.rivals.items()}

    def claim_checker(self, aspects: Sequence[Aspect]) -> "ClaimChecker":
        return ClaimChecker(self, aspects)


class ClaimChecker:
    """Finds what a caption states that one product's aspects do not support."""

    def __init__(self, lexicon: Lexicon, aspects: Sequence[Aspect]) -> None:
        values = _by_key(aspects)
        self.read = lexicon.reader
        self.said = _said(aspects)
        self.own_brands = any_of(_brands(values))
        self.colours = _listed_colours(values)
        telling = {key for key, own in values.items() if own - _PLACEHOLDERS}
        self.rivals = [pattern for key, pattern in lexicon.rival_patterns.items() if key in telling]
        # Keys count too, as in 棉含量:95%. But denim blue is no denim, and a brand named 棉立方 is no cotton.
        stating = (a for a in aspects if not any(k.search(key_meaning(a.key)) for k in (_COLOUR_KEY, _BRAND_KEY)))
        facts = " | ".join(normalised(str(aspect)) for aspect in stating)
        apart = re.sub(r"(?<=[a-z])(?=\d)|(?<=\d)(?=[a-z])", " ", facts)
        readings = {facts, apart, _THOUSANDS.sub("", facts)}
        self.supported = {claim for text in readings for claim in self.read(text, as_evidence=True)}
        materials = self.supported & {names[0] for names in word_list("materials.txt")[0]}
        if "100%" in self.supported and len(materials) == 1:  # Taobao lists 材质:棉 and 成分含量:100% apart
            self.supported.add(f"100% {materials.pop()}")
        outer = " | ".join(normalised(str(aspect)) for aspect in aspects if not _LINING.search(normalised(aspect.key)))
        shares = (claim.split("% ") for claim in self.supported if re.match(r"[\d.]+% ", claim))
        largest = dict(sorted(((name, float(share)) for share, name in shares), key=lambda pair: pair[1]))
        # 5% of silk, or a silk lining, does not make a silk dress.
        self.minor = {name for name, share in largest.items() if share < MAIN_SHARE} | (materials - self.read(outer))
        if "waterproof" in self.supported:
            self.supported.add("water resistant")
        spelled_out = set(NUMBER.findall(facts.translate(_DIGITS))) - set(NUMBER.findall(facts))
        self.supported |= spelled_out
        self.numbers = {found[0] for claim in self.supported if (found := NUMBER.match(claim))}

    def __call__(self, caption: str, finished: bool = True) -> list[str]:
        """A caption that is still being written gets the benefit of the doubt for its last words."""
        text = self.own_brands.sub(" ", _ASIDE.sub(" ", _THOUSANDS.sub("", normalised(caption))))
        if not finished:
            text = _LAST_NUMBER.sub(lambda last: "" if shortest(last[1]) in self.numbers else last[0], text)
            text = unfinished_names().sub("", text)
        claims = self.read(text)
        lacking = {claim for claim in claims if not self._supports(claim)}
        lacking = {claim for claim in lacking if claim.partition("% ")[2] not in lacking}  # the material is enough
        if not (_AS_A_PART.search(text) or any("%" in claim for claim in claims)):
            lacking |= claims & self.minor
        values = {value for pattern in (_MODEL_NUMBER, *self.rivals) for value in pattern.findall(text)}
        lacking |= {value for value in values if compact(value) not in self.said and not self._is_listed_colour(value)}
        if self.colours is not None:
            lacking |= _colours_in(text) - self.colours
        return sorted(lacking)

    def _is_listed_colour(self, value: str) -> bool:
        """In whichever language the aspects name it."""
        return bool(self.colours and _colour_names().fullmatch(value) and _colours_in(value) <= self.colours)

    def _supports(self, claim: str) -> bool:
        """A number may leave out its unit, on either side, but may not change it."""
        if claim in self.supported:
            return True
        number, _, unit = claim.partition(" ")
        if not NUMBER.fullmatch(number):
            return False
        return number in self.supported if unit else any(own.startswith(f"{number} ") for own in self.supported)


def property_checker(aspects: Sequence[Aspect]) -> Check:
    """Finds only the unsupported claims about safety, performance and care, which no picture shows."""
    claim_checker = Lexicon().claim_checker(aspects)
    properties = {names[0] for names in word_list("properties.txt")[0]}
    return lambda caption, finished: [
        c for c in claim_checker(caption, finished) if c.removeprefix("no ") in properties
    ]


@cache
def _colour_names() -> re.Pattern[str]:
    return any_of(listed("colours.txt")[0])


def _colours_in(text: str) -> set[str]:
    meanings = listed("colours.txt")[1]
    return {colour for name in _colour_names().findall(text) for colour in meanings[compact(name)]}


def _listed_colours(values: dict[str, set[str]]) -> set[str] | None:
    """None if no aspect is about colour, or one names a colour that could be any, such as 图片色."""
    stems = {names[0]: next(name for name in names if not name.isascii()) for names in word_list("colours.txt")[0]}
    each = [
        _colours_in(value) | {colour for colour, name in stems.items() if name.removesuffix("色") in value}
        for key in filter(_COLOUR_KEY.search, values)
        for value in values[key]
    ]
    if not each or not all(each):
        return None
    return _colours_in(" | ".join(value for own in values.values() for value in own)).union(*each)


def _by_key(aspects: Iterable[Aspect]) -> dict[str, set[str]]:
    values = defaultdict(set)
    for aspect in aspects:
        if aspect.key:
            values[key_meaning(aspect.key)].add(normalised(aspect.value))
    return values


def _brands(values: dict[str, set[str]]) -> set[str]:
    """Sellers write both of a brand's names, as in Casio/卡西欧."""
    written = (value for key in values if _BRAND_KEY.search(key) for value in values[key])
    return {name.strip() for value in written if value not in _PLACEHOLDERS for name in value.split("/")}


def _usable(names: set[str]) -> list[str]:
    return sorted(name for name in names - _PLACEHOLDERS if len(name) > 1)


def _said(aspects: Sequence[Aspect]) -> str:
    return compact(" | ".join(normalised(aspect.value) for aspect in aspects))


def _usual_full_stop(products: Products) -> str:
    endings = Counter(text[-1] if text[-1] in SENTENCE_ENDS else "" for _, texts in products for text in texts)
    if endings[""] >= (1 - LEAST_AGREEMENT) * endings.total():
        return ""
    return max(endings.keys() - {""}, key=lambda mark: (endings[mark], mark), default="")


def _mentions(names: re.Pattern[str], products: Products) -> Counter[tuple[str, bool]]:
    """How many products' descriptions hold each name, with and without their aspects holding it."""
    found = ((set(names.findall(normalised(" | ".join(texts)))), aspects) for aspects, texts in products)
    return Counter((name, compact(name) in _said(aspects)) for named, aspects in found for name in named)


def _rivals(key: str, listings: Sequence[dict[str, set[str]]], products: Products) -> list[str]:
    having = [(own[key], product) for own, product in zip(listings, products, strict=True) if key in own]
    # A seller lists every colour on sale, so one that is not listed is still wrong.
    if not _COLOUR_KEY.search(key) and sum(len(values) == 1 for values, _ in having) < LEAST_AGREEMENT * len(having):
        return []
    counts = Counter(value for values, _ in having for value in values)
    pattern = any_of(value for value, count in counts.items() if count >= LEAST_MENTIONS and len(value) > 1)

    seen = _mentions(pattern, [product for _, product in having])
    right = {value: count for (value, is_listed), count in seen.items() if is_listed and count >= LEAST_MENTIONS}
    return sorted(value for value, count in right.items() if count >= LEAST_AGREEMENT * (count + seen[value, False]))
