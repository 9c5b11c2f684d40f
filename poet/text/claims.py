"""What a caption states that its product's aspects do not support: a material, a brand, a number, or their opposite."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.resources import files
from typing import Self

from poet.files import Record
from poet.text.aspects import Aspect, fold
from poet.text.rules import any_of
from poet.text.tokens import SENTENCE_ENDS

_MATERIAL_KEY, _BRAND_KEY = re.compile("(材质|面料|成分|material|fabric|composition)$"), re.compile("(品牌|brand)$")
_COLOUR_KEY, _NUMBER = re.compile("颜色|colou?r"), re.compile(r"(?<![a-z\d.])\d+(?:\.\d+)?")
_IMITATION = "(?:仿|人造(?![棉丝毛革])|合成|(?:imitation|faux|vegan|synthetic|fake|pu)[ -]?)"
# Similes, and what to wear with the product, say nothing of it.
_ASIDE = re.compile(
    "(?:搭配|配上|搭上)[^,.;。]{0,8}?[裤裙鞋靴包衫套]|[如像][^,.;。]{1,6}?(?:般|一样)"
    "|(?:goes|pairs?|wear it) with[^,.;]*"
)
_PLACEHOLDERS, _DIGITS = (
    {"其他", "其它", "other", "others", "none", "unknown", "n/a"},
    str.maketrans("一二三四五六七八九", "123456789"),
)
# A value contradicts another of its key only if products have one such value, and descriptions name it only then.
LEAST_MENTIONS, LEAST_AGREEMENT = 5, 0.85

Products = Sequence[tuple[Sequence[Aspect], Sequence[str]]]  # their aspects and descriptions


def _plain(name: str) -> str:
    return re.sub("[ -]", "", name)


@cache
def _built_in() -> tuple[list[str], dict[str, set[str]]]:
    """Every name, and the materials that each claims."""
    names, claimed = [], defaultdict[str, set[str]](set)
    for line in (files("poet.text") / "materials.txt").read_text("utf-8").splitlines():
        if not line.startswith("#"):
            names += (own := line.removeprefix("- ").split(", "))
            for name in own:
                claimed[_plain(name)] |= set() if line.startswith("-") else {own[0]}
    return names, dict(claimed)


@cache
def _unfinished() -> re.Pattern[str]:
    """An ending that may yet become a phrase that claims nothing, as "lace" may become "lace-up"."""
    names, claimed = _built_in()
    starts = {name[:end].strip() for name in names if not claimed[_plain(name)] for end in range(2, len(name))}
    return re.compile(f"(?:{any_of(starts).pattern})-?$")


@dataclass(frozen=True)
class Lexicon(Record):
    """What the training catalogue adds to the built-in materials. All of it is folded."""

    materials: list[str] = field(default_factory=list)
    brands: list[str] = field(default_factory=list)
    rivals: dict[str, list[str]] = field(default_factory=dict)  # by key: values that exclude each other
    full_stop: str = ""  # with which nearly all descriptions end, if they do

    @classmethod
    def of_aspects(cls, aspects: Iterable[Aspect]) -> Self:
        pairs = {(fold(aspect.key), fold(aspect.value)) for aspect in aspects}
        materials, brands = (
            sorted({v for k, v in pairs if key.search(k) and len(v) > 1} - _PLACEHOLDERS)
            for key in (_MATERIAL_KEY, _BRAND_KEY)
        )
        known = any_of(_built_in()[0])
        return cls([name for name in materials if not known.search(name)], brands)

    @classmethod
    def fit(cls, products: Products) -> Self:
        listed = [_by_key(aspects) for aspects, _ in products]
        endings = Counter(text[-1] if text[-1] in SENTENCE_ENDS else "" for _, texts in products for text in texts)
        stop = max(endings.keys() - {""}, key=lambda mark: (endings[mark], mark), default="")
        rivals = {key: values for key in sorted(set().union(*listed)) if (values := _rivals(key, listed, products))}
        named = cls.of_aspects(aspect for aspects, _ in products for aspect in aspects)
        # A name that descriptions mostly use without the aspect is an everyday word, such as the brand Only.
        seen = _mentions(any_of([*named.materials, *named.brands]), products)
        materials, brands = (
            [n for n in names if seen[n, False] <= max(2, seen[n, True])] for names in (named.materials, named.brands)
        )
        return cls(materials, brands, rivals, stop * (endings[""] < (1 - LEAST_AGREEMENT) * endings.total()))

    @cached_property
    def _names(self) -> re.Pattern[str]:
        names = any_of([*_built_in()[0], *self.materials, *self.brands]).pattern
        return re.compile(f"({_IMITATION})?({names})")

    @cached_property
    def _rival_patterns(self) -> dict[str, re.Pattern[str]]:
        return {key: any_of(values) for key, values in self.rivals.items()}

    def _claims(self, text: str) -> set[str]:
        claims = {number.rstrip("0").rstrip(".") if "." in number else number for number in _NUMBER.findall(text)}
        for imitation, name in self._names.findall(text):
            claims |= {
                "imitation " * bool(imitation) + claim for claim in _built_in()[1].get(_plain(name), [_plain(name)])
            }
        return claims

    def judge(self, aspects: Sequence[Aspect]) -> Callable[[str], list[str]]:
        """A function from a product's folded caption, finished or not, to what it states without support."""
        said, keys = _said(aspects), _by_key(aspects).keys() & self.rivals.keys()
        # Keys count too, as in 棉含量:95%; but denim blue is no denim.
        facts = " | ".join(aspect.name for aspect in aspects if not _COLOUR_KEY.search(fold(aspect.key)))
        apart = re.sub(r"(?<=[a-z])(?=\d)|(?<=\d)(?=[a-z])", " ", facts)
        supported = self._claims(f"{facts} | {apart}") | set(_NUMBER.findall(facts.translate(_DIGITS)))

        def unsupported(text: str) -> list[str]:
            text = _unfinished().sub("", _ASIDE.sub(" ", text))
            others = {value for key in keys for value in self._rival_patterns[key].findall(text)}
            return sorted(self._claims(text) - supported | {v for v in others if _plain(v) not in said})

        return unsupported


def _by_key(aspects: Iterable[Aspect]) -> dict[str, set[str]]:
    values = defaultdict(set)
    for aspect in aspects:
        if aspect.key:
            values[fold(aspect.key)].add(fold(aspect.value))
    return values


def _said(aspects: Sequence[Aspect]) -> str:
    return _plain(" | ".join(fold(aspect.value) for aspect in aspects))


def _mentions(names: re.Pattern[str], products: Products) -> Counter[tuple[str, bool]]:
    """How many products' descriptions hold each name, with and without their aspects holding it."""
    found = ((set(names.findall(fold(" | ".join(texts)))), aspects) for aspects, texts in products)
    return Counter((name, _plain(name) in _said(aspects)) for named, aspects in found for name in named)


def _rivals(key: str, listed: Sequence[dict[str, set[str]]], products: Products) -> list[str]:
    having = [(own[key], product) for own, product in zip(listed, products, strict=True) if key in own]
    # A seller lists every colour on sale, so one that is not listed is still wrong.
    if not _COLOUR_KEY.search(key) and sum(len(values) == 1 for values, _ in having) < LEAST_AGREEMENT * len(having):
        return []
    counts = Counter(value for values, _ in having for value in values)
    pattern = any_of(value for value, count in counts.items() if count >= LEAST_MENTIONS and len(value) > 1)

    seen = _mentions(pattern, [product for _, product in having])
    right = {value: count for (value, is_listed), count in seen.items() if is_listed and count >= LEAST_MENTIONS}
    return sorted(value for value, count in right.items() if count >= LEAST_AGREEMENT * (count + seen[value, False]))
