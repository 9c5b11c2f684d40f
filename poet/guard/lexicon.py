"""What the guard learns from a catalogue, and the check of a caption's claims against one product's aspects."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Self

from poet.guard.claims import (
    MATERIALS_FILE,
    NUMBER,
    PROPERTIES_FILE,
    ClaimReader,
    built_in_terms,
    compact,
    harmless_prefixes,
    read_claim_terms,
    strip_zeros,
)
from poet.guard.constraints import ClaimCheck
from poet.text.aspects import Aspect
from poet.text.layout import as_sentences, ends_with_bullet
from poet.text.segmentation import SENTENCE_ENDS
from poet.text.terms import canonical_key, compile_terms, normalise, read_word_list
from poet.utils.files import Record

MIN_MAIN_SHARE = 30  # in percent: 5% of silk does not make a silk dress
# A value contradicts another of its key only if products have one such value, and descriptions name it only then.
MIN_MENTIONS = 5
MIN_AGREEMENT = 0.85
TOLERATED_STRAY_MENTIONS = 2  # of a brand or a material, in descriptions of products that do not list it

_COLOURS_FILE = Path(__file__).with_name("colours.txt")

# Aspects' keys and values. Every pattern here is for normalised text.
_MATERIAL_KEY = re.compile("(材质|面料|成分|material|fabric|composition)$")
_BRAND_KEY = re.compile("(品牌|brand)$")
_COLOUR_KEY = re.compile("颜色|colou?r")
_LINING = re.compile("里料|内里|里衬|内衬|衬里|lin(?:ing|ed)")
_PLACEHOLDERS = {"其他", "其它", "other", "others", "none", "unknown", "n/a", "图片色", "如图", "花色", "multi"}

# Numbers.
_CHINESE_TO_DIGITS = str.maketrans("一二三四五六七八九", "123456789")
_THOUSANDS_COMMA = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")  # 1,000
_LETTER_DIGIT_BOUNDARY = re.compile(r"(?<=[a-z])(?=\d)|(?<=\d)(?=[a-z])")  # elastane5%
_MODEL_NUMBER = re.compile(r"(?<![a-z\d])[a-z]+\d[a-z\d]*")  # p20
_TRAILING_NUMBER = re.compile(r"(\d+(?:\.\d+)?)(?: ?%)?$")  # in 95%
_SHARE_CLAIM = re.compile(r"(?P<share>[\d.]+)% (?P<material>.*)")  # 95% cotton

# Wording that makes a material only a part of the product: 含真丝, or "a silk blend".
_PARTIAL_MATERIAL = re.compile(f"{_LINING.pattern}|含|混纺|添加|加入|blend|contain|content")

# Similes, and what to wear with the product, say nothing of it. A pairing ends at the other garment.
_SIMILE = "[如像][^,.;。]{1,6}?(?:般|一样)"  # 如丝绸一般
_CHINESE_PAIRING = (
    "(?<![易好百])(?:搭配|配上|搭上)(?!的)"  # 搭配牛仔裤, but not 易搭配的真丝衬衫
    "(?:(?!面料|材质)[^,.;。]){0,8}?"  # a few characters, which are not about a fabric
    "[裤裙鞋靴包衫套](?![摆身腿脚腰口面底边头袖])"  # a garment, but not a part of one, such as 裙摆
)
_ENGLISH_PAIRING = (
    r"(?:goes|pairs?|wear it)(?: [a-z]+)? with "  # goes well with a denim jacket
    r"(?:(?!(?:and|in|is|its?|this) )[a-z-]+ ){0,3}?"  # a few words, which do not lead back to the product
    r"(?:jeans|trousers|pants|shorts|leggings|(?:skirt|jacket|coat|shirt|blouse|top|boot|shoe|sandal|bag|belt)s?)\b"
)
_ASIDE = re.compile(f"{_CHINESE_PAIRING}|{_SIMILE}|{_ENGLISH_PAIRING}")

Product = tuple[Sequence[Aspect], Sequence[str]]  # its aspects and its descriptions
Listing = dict[str, set[str]]  # normalised aspect values, by canonical key


@dataclass(frozen=True)
class Lexicon(Record):
    """What the training catalogue adds to the built-in word lists."""

    materials: list[str] = field(default_factory=list)
    brands: list[str] = field(default_factory=list)  # and the names of products
    rivals: dict[str, list[str]] = field(default_factory=dict)  # by key: values that exclude each other
    full_stop: str = ""  # with which nearly all descriptions end, if they do

    @classmethod
    def fit(cls, products: Sequence[Product]) -> Self:
        """Learn a lexicon from the training products' aspects and descriptions."""
        listings = [_listing(aspects) for aspects, _ in products]
        listed = cls.from_aspects(aspect for aspects, _ in products for aspect in aspects)
        brands = _usable_names({*listed.brands, *_names_in_descriptions(listings, products)})
        supported, stray = _count_mentions(compile_terms([*listed.materials, *brands]), products)

        def distinctive(names: list[str]) -> list[str]:
            """A name that descriptions mostly use without the aspect is an everyday word, such as the brand Only."""
            return [name for name in names if stray[name] <= max(TOLERATED_STRAY_MENTIONS, supported[name])]

        keys = sorted(set().union(*listings))
        rivals = {key: _rival_values(key, listings, products) for key in keys}
        return cls(
            materials=distinctive(listed.materials),
            brands=distinctive(brands),
            rivals={key: values for key, values in rivals.items() if values},
            full_stop=_usual_full_stop(products),
        )

    @classmethod
    def from_aspects(cls, aspects: Iterable[Aspect]) -> Self:
        """Return a lexicon of the brands in these aspects, and of their materials that no built-in list has."""
        listing = _listing(aspects)
        built_in = compile_terms(built_in_terms().names)
        materials = _usable_names(_values_under(_MATERIAL_KEY, listing))
        return cls(
            materials=[name for name in materials if not built_in.search(name)], brands=_usable_names(_brands(listing))
        )

    def claim_checker(self, aspects: Sequence[Aspect]) -> "ClaimChecker":
        """Return the check of captions against one product's aspects."""
        return ClaimChecker(self, aspects)

    @cached_property
    def claim_reader(self) -> ClaimReader:
        """A reader that also knows this catalogue's materials and brands."""
        return ClaimReader(map(normalise, [*self.materials, *self.brands]))

    @cached_property
    def rival_patterns(self) -> dict[str, re.Pattern[str]]:
        """By canonical key, a pattern for its values that exclude each other."""
        return {canonical_key(key): compile_terms(map(normalise, values)) for key, values in self.rivals.items()}


class ClaimChecker:
    """Finds what a caption states that one product's aspects do not support.

    Beam search calls it for every hypothesis, so all that depends on the aspects alone is worked out at the start.
    """

    def __init__(self, lexicon: Lexicon, aspects: Sequence[Aspect]) -> None:
        listing = _listing(aspects)
        self._reader = lexicon.claim_reader
        self._values_text = _values_text(aspects)
        self._own_brands = compile_terms(_brands(listing))
        self._colours = _listed_colours(listing)

        filled_keys = {key for key, values in listing.items() if values - _PLACEHOLDERS}
        rivals = [pattern for key, pattern in lexicon.rival_patterns.items() if key in filled_keys]
        self._value_patterns = [_MODEL_NUMBER, *rivals]  # what these find must be among the aspects' values

        self._supported = _supported_claims(self._reader, aspects)
        self._minor_materials = _minor_materials(self._reader, aspects, self._supported)
        self._numbers = {number[0] for number in map(NUMBER.match, self._supported) if number}

    def __call__(self, caption: str, finished: bool = True) -> list[str]:
        """Return the unsupported claims, sorted. An unfinished caption's last words get the benefit of the doubt."""
        text = _THOUSANDS_COMMA.sub("", normalise(as_sentences(caption)))
        text = _ASIDE.sub(" ", text)
        text = self._own_brands.sub(" ", text)
        if not finished:
            text = _TRAILING_NUMBER.sub(self._drop_if_listed, text)
            text = harmless_prefixes().sub("", text)
        return sorted(self._unsupported_claims(text) | self._unlisted_values(text))

    def _drop_if_listed(self, number: re.Match[str]) -> str:
        return "" if strip_zeros(number[1]) in self._numbers else number[0]

    def _unsupported_claims(self, text: str) -> set[str]:
        claims = self._reader.read(text)
        unsupported = {claim for claim in claims if not self._supports(claim)}
        # Where "silk" is reported, "95% silk" need not be.
        unsupported = {claim for claim in unsupported if claim.partition("% ")[2] not in unsupported}
        if minor := claims & self._minor_materials:
            is_named_as_part = _PARTIAL_MATERIAL.search(text) or any("%" in claim for claim in claims)
            if not is_named_as_part:
                unsupported |= minor
        return unsupported

    def _supports(self, claim: str) -> bool:
        """A number may leave out its unit, on either side, but may not change it."""
        if claim in self._supported:
            return True
        number, _, unit = claim.partition(" ")
        if not NUMBER.fullmatch(number):
            return False
        if unit:
            return number in self._supported
        return any(supported.startswith(f"{number} ") for supported in self._supported)

    def _unlisted_values(self, text: str) -> set[str]:
        """Return the text's model numbers, rival values and colours that the aspects do not list."""
        values = {value for pattern in self._value_patterns for value in pattern.findall(text)}
        unlisted = {value for value in values if not self._is_listed(value)}
        if self._colours is not None:
            unlisted |= _colours_in(text) - self._colours
        return unlisted

    def _is_listed(self, value: str) -> bool:
        """A colour counts in whichever language the aspects name it."""
        if compact(value) in self._values_text:
            return True
        return bool(self._colours and _colour_pattern().fullmatch(value) and _colours_in(value) <= self._colours)


def property_checker(aspects: Sequence[Aspect]) -> ClaimCheck:
    """Return a check for only the unsupported claims about safety, performance and care, which no picture shows."""
    claim_checker = Lexicon().claim_checker(aspects)
    properties = read_word_list(PROPERTIES_FILE).headwords

    def check(caption: str, finished: bool) -> list[str]:
        return [claim for claim in claim_checker(caption, finished) if claim.removeprefix("no ") in properties]

    return check


def _supported_claims(reader: ClaimReader, aspects: Sequence[Aspect]) -> set[str]:
    """Return every claim that the aspects make or imply."""
    text = _aspects_text(aspect for aspect in aspects if _is_evidence(aspect))
    supported: set[str] = set()
    for reading in _readings(text):
        supported |= reader.read(reading, as_evidence=True)

    materials = _materials_among(supported)
    if "100%" in supported and len(materials) == 1:  # Taobao lists 材质:棉 and 成分含量:100% apart
        supported.add(f"100% {materials.pop()}")
    if "waterproof" in supported:
        supported.add("water resistant")

    numbers = set(NUMBER.findall(text.translate(_CHINESE_TO_DIGITS)))
    spelled_out_numbers = numbers - set(NUMBER.findall(text))  # 七分袖 supports 7分袖
    return supported | spelled_out_numbers


def _is_evidence(aspect: Aspect) -> bool:
    """Denim blue is no denim, and a brand named 棉立方 is no cotton."""
    key = canonical_key(aspect.key)
    return not _COLOUR_KEY.search(key) and not _BRAND_KEY.search(key)


def _readings(text: str) -> set[str]:
    """Return the text as it stands, with letters apart from digits, and without commas in its numbers."""
    return {text, _LETTER_DIGIT_BOUNDARY.sub(" ", text), _THOUSANDS_COMMA.sub("", text)}


def _minor_materials(reader: ClaimReader, aspects: Sequence[Aspect], supported: set[str]) -> set[str]:
    """Return the materials that a caption may name only as a part: those with a small share, or only in the lining."""
    shares = defaultdict(list)
    for claim in filter(None, map(_SHARE_CLAIM.match, supported)):
        shares[claim["material"]].append(float(claim["share"]))
    small = {material for material in shares if max(shares[material]) < MIN_MAIN_SHARE}

    outer_text = _aspects_text(aspect for aspect in aspects if not _LINING.search(normalise(aspect.key)))
    outer_claims = {claim for reading in _readings(outer_text) for claim in reader.read(reading)}
    only_in_lining = _materials_among(supported) - outer_claims
    return small | only_in_lining


def _materials_among(claims: set[str]) -> set[str]:
    return claims & read_word_list(MATERIALS_FILE).headwords


def _listed_colours(listing: Listing) -> set[str] | None:
    """Return the product's colours, or None if no aspect is about colour or one could be any, such as 图片色."""
    colours_by_value = list(map(_colours_of_value, _values_under(_COLOUR_KEY, listing)))
    if not colours_by_value or not all(colours_by_value):
        return None
    all_values = " | ".join(value for values in listing.values() for value in values)
    return _colours_in(all_values).union(*colours_by_value)


def _colours_of_value(value: str) -> set[str]:
    """In a colour aspect a stem is enough, as the 蓝 of 雾霾蓝."""
    return _colours_in(value) | {colour for colour, stem in _colour_stems().items() if stem in value}


def _colours_in(text: str) -> set[str]:
    colours_of = read_claim_terms(_COLOURS_FILE).claims
    return {colour for name in _colour_pattern().findall(text) for colour in colours_of[compact(name)]}


@cache
def _colour_pattern() -> re.Pattern[str]:
    return compile_terms(read_claim_terms(_COLOURS_FILE).names)


@cache
def _colour_stems() -> dict[str, str]:
    """Map each colour to its first Chinese name, less 色."""
    stems = {}
    for names in read_word_list(_COLOURS_FILE).lines:
        chinese_name = next(name for name in names if not name.isascii())
        stems[names[0]] = chinese_name.removesuffix("色")
    return stems


def _names_in_descriptions(listings: Sequence[Listing], products: Sequence[Product]) -> Iterator[str]:
    """Yield the product names that descriptions use, and their short forms of brands: 海鸥表 is written 海鸥手表."""
    for listing, (_, descriptions) in zip(listings, products, strict=True):
        product_names = listing.get("name", set())
        chinese_brands = [brand for brand in _brands(listing) if not brand.isascii()]
        if not product_names and not chinese_brands:
            continue
        text = _descriptions_text(descriptions)
        yield from (name for name in product_names if name in text)
        yield from (brand[:-1] for brand in chinese_brands if brand not in text and brand[:-1] in text)


def _rival_values(key: str, listings: Sequence[Listing], products: Sequence[Product]) -> list[str]:
    """Return the values of a key that exclude each other, so that a caption may name only a listed one."""
    with_key = [index for index, listing in enumerate(listings) if key in listing]
    value_sets = [listings[index][key] for index in with_key]
    is_single_valued = sum(len(values) == 1 for values in value_sets) >= MIN_AGREEMENT * len(value_sets)
    # A seller lists every colour on sale, so one that is not listed is still wrong.
    if not is_single_valued and not _COLOUR_KEY.search(key):
        return []

    counts = Counter(value for values in value_sets for value in values)
    common_values = compile_terms(value for value, count in counts.items() if count >= MIN_MENTIONS and len(value) > 1)
    supported, stray = _count_mentions(common_values, [products[index] for index in with_key])
    return sorted(
        value
        for value, count in supported.items()
        if count >= MIN_MENTIONS and count >= MIN_AGREEMENT * (count + stray[value])
    )


def _count_mentions(names: re.Pattern[str], products: Sequence[Product]) -> tuple[Counter[str], Counter[str]]:
    """Count the products whose descriptions hold each name: those whose aspects hold it too, and the others."""
    supported: Counter[str] = Counter()
    stray: Counter[str] = Counter()
    for aspects, descriptions in products:
        for name in set(names.findall(_descriptions_text(descriptions))):
            counts = supported if compact(name) in _values_text(aspects) else stray
            counts[name] += 1
    return supported, stray


def _usual_full_stop(products: Sequence[Product]) -> str:
    """Return the commonest closing mark, or "" unless nearly all descriptions have one. A bullet needs none."""
    texts = (text for _, descriptions in products for text in descriptions)
    last_characters = [text[-1] for text in texts if not ends_with_bullet(text)]
    marks = Counter(character for character in last_characters if character in SENTENCE_ENDS)
    unmarked = len(last_characters) - marks.total()
    if unmarked >= (1 - MIN_AGREEMENT) * len(last_characters):
        return ""
    return max(marks, key=lambda mark: (marks[mark], mark))


def _listing(aspects: Iterable[Aspect]) -> Listing:
    listing = defaultdict(set)
    for aspect in aspects:
        if aspect.key:
            listing[canonical_key(aspect.key)].add(normalise(aspect.value))
    return listing


def _values_under(keys: re.Pattern[str], listing: Listing) -> set[str]:
    return {value for key in listing if keys.search(key) for value in listing[key]}


def _brands(listing: Listing) -> set[str]:
    """Sellers write both of a brand's names, as in Casio/卡西欧."""
    values = _values_under(_BRAND_KEY, listing) - _PLACEHOLDERS
    return {name.strip() for value in values for name in value.split("/")}


def _usable_names(names: set[str]) -> list[str]:
    return sorted(name for name in names - _PLACEHOLDERS if len(name) > 1)


def _aspects_text(aspects: Iterable[Aspect]) -> str:
    """Keys are included, since they can name a material, as in 棉含量:95%."""
    return " | ".join(normalise(str(aspect)) for aspect in aspects)


def _values_text(aspects: Sequence[Aspect]) -> str:
    return compact(" | ".join(normalise(aspect.value) for aspect in aspects))


def _descriptions_text(descriptions: Sequence[str]) -> str:
    return normalise(" | ".join(map(as_sentences, descriptions)))
