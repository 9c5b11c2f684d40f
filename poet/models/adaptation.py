"""Puts one product's aspects into the description of another."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from poet.details.vocabulary import TYPE_KEY
from poet.models.examples import Example
from poet.settings import Language
from poet.text.aspects import Aspect, fold
from poet.text.segmentation import has_chinese
from poet.text.terms import HAN, canonical_key

NAMING_KEYS = ("brand", "name")
ALWAYS_SLOTS = (*NAMING_KEYS, "colour", "size")
MIN_SHARE_QUOTED = 0.4
MIN_PRODUCTS = 3  # from which to tell whether descriptions quote a key or a value
MAX_EXAMPLES = 2000
MAX_PLAIN_ASPECTS = 7
MAX_PLAIN_VALUES = 2  # under one key
MAX_PLAIN_LENGTH = 40  # of a value

_PLACEHOLDERS = ("其他", "其它")
_VOWEL_SOUND = re.compile("(?!eu|one|uni|us[eu])[aeiou]|8|1[18]\\b", re.IGNORECASE)
_TRADEMARK = re.compile(r"([A-Za-z\d-]+)[™®]")
_VALUE_SEPARATOR = re.compile(
    r"(?<!\d)[/,]|[/,](?!\d)|[，、]"  # Casio/卡西欧, but not 1/2 or 1,000
    rf"|(?<=[{HAN}]) | (?=[{HAN}])"  # 白色 红色
)


class Adapted(NamedTuple):
    """Another product's description, with this product's values in it."""

    text: str
    foreign: list[str]  # the other's values that it still states, as this product has none to put in

    def without_foreign(self) -> str:
        return _pattern(self.foreign).sub(" ", self.text)


class Slots:
    """Knows which aspects a shop's descriptions quote, so that another value can stand in the same place."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._listed = Counter[str]()  # by key, and by key and value
        self._quoted = Counter[str]()
        for example in examples[:MAX_EXAMPLES]:
            text = fold(example.text)
            for key, values in _values_by_key(example.aspects).items():
                quoted = [value for value in values if len(value) > 1 and fold(value) in text]
                self._listed.update([key, *(_entry(key, value) for value in values)])
                self._quoted.update(_entry(key, value) for value in quoted)
                self._quoted[key] += bool(quoted)

    def adapt(self, example: Example, aspects: Sequence[Aspect]) -> Adapted:
        """Replace each of the example's values that its description quotes with this product's, where there is one."""
        own = _values_by_key(aspects)
        own_text = " | ".join(fold(aspect.value) for aspect in aspects)
        replacements: dict[str, str] = {}
        foreign = []
        for key, values in _values_by_key(example.aspects).items():
            for value in values:
                if len(value) == 1 or fold(value) in own_text or not quotes(example.text, value):
                    continue
                replacement = self._replacement(key, value, own.get(key, []))
                if replacement and replacement not in replacements.values():
                    replacements.setdefault(value.lower(), replacement)
                else:
                    foreign.append(value)

        has_other_brand = any(fold(brand) not in own_text for brand in values_under("brand", example.aspects))
        if has_other_brand:
            foreign += [mark for mark in _TRADEMARK.findall(example.text) if fold(mark) not in own_text]

        return Adapted(_replace_all(replacements, example.text), foreign)

    def plain_title(self, aspects: Sequence[Aspect]) -> str:
        """Return the product's names and type, and those of its values that the shop's titles tend to have."""
        by_key = _values_by_key(aspects)
        quoted = [value for key in by_key for value in by_key[key][:MAX_PLAIN_VALUES] if self._is_quoted(key, value)]
        return " ".join(_without_repeats([_heading(aspects), *quoted]))

    def _replacement(self, key: str, old: str, choices: list[str]) -> str:
        """A name may have several spellings. Of several colours or sizes on sale, none can be chosen."""
        if key in NAMING_KEYS:
            same_script = (choice for choice in choices if has_chinese(choice) == has_chinese(old))
            return next(same_script, choices[0] if choices else "")
        if key == TYPE_KEY:  # an off-the-shoulder top does not become off-the-shoulder shorts
            return ""
        if len(choices) == 1 and (key in ALWAYS_SLOTS or self._is_quoted(key, choices[0])):
            return choices[0]
        return ""

    def _is_quoted(self, key: str, value: str) -> bool:
        """A shop may quote its patterns, and still never write "solid"."""
        known = [name for name in (key, _entry(key, value)) if self._listed[name] >= MIN_PRODUCTS]
        return bool(known) and all(self._quoted[name] >= MIN_SHARE_QUOTED * self._listed[name] for name in known)


def plain_description(aspects: Sequence[Aspect], language: Language) -> str:
    """Return a description that states the aspects and nothing else, such as "BILLY Bookcase. Colour: White."."""
    colon, stop = ("：", "。") if language == "zh" else (": ", ". ")
    statements = [_heading(aspects)]
    for aspect in aspects:
        is_in_heading = canonical_key(aspect.key) in (*NAMING_KEYS, TYPE_KEY)
        if not is_in_heading and len(aspect.value) <= MAX_PLAIN_LENGTH:
            statements.append(colon.join(filter(None, aspect)))
    return "".join(text[0].upper() + text[1:] + stop for text in statements[:MAX_PLAIN_ASPECTS] if text).strip()


def values_under(key: str, aspects: Sequence[Aspect]) -> list[str]:
    """Return the values under a canonical key, with each of a list or of a name's spellings by itself."""
    return _values_by_key(aspects).get(key, [])


def _heading(aspects: Sequence[Aspect]) -> str:
    names = [value for key in NAMING_KEYS for value in values_under(key, aspects)]
    types = [aspect.value for aspect in aspects if canonical_key(aspect.key) == TYPE_KEY]
    return " ".join(_without_repeats([*names, *types[:1]]))


def _without_repeats(values: Sequence[str]) -> list[str]:
    """Leave out each value that another holds, as a product's name often holds its brand."""
    kept: list[str] = []
    for value in sorted(filter(None, values), key=len, reverse=True):
        if not any(quotes(longer, value) for longer in kept):
            kept.append(value)
    return sorted(kept, key=values.index)


def quotes(text: str, value: str) -> bool:
    """Return whether a text holds a value: as whole words, in any letter case."""
    return bool(_pattern([value]).search(text))


def _values_by_key(aspects: Iterable[Aspect]) -> dict[str, list[str]]:
    by_key: dict[str, list[str]] = {}
    for aspect in aspects:
        values = by_key.setdefault(canonical_key(aspect.key), [])
        parts = map(str.strip, _VALUE_SEPARATOR.split(aspect.value))
        values += [part for part in parts if part and part not in (*values, *_PLACEHOLDERS)]
    return by_key


def _entry(key: str, value: str) -> str:
    return f"{key}:{fold(value)}"


def _pattern(values: Iterable[str]) -> re.Pattern[str]:
    def whole(value: str) -> str:
        return re.escape(value) if has_chinese(value) else rf"(?<![a-z\d-]){re.escape(value)}(?![a-z\d-])"

    return re.compile("|".join(map(whole, sorted(values, key=len, reverse=True))) or "(?!)", re.IGNORECASE)


def _replace_all(replacements: Mapping[str, str], text: str) -> str:
    """Replace values, which are given in lower case, and make "a red" into "an orange"."""

    def replace(match: re.Match[str]) -> str:
        value = _in_case_of(match["value"], replacements.get(match["value"].lower(), match["value"]))
        if not match["a"]:
            return value
        return f"{match['a']}n {value}" if _VOWEL_SOUND.match(value) else f"{match['a']} {value}"

    return re.sub(rf"(?:\b(?P<a>a)n? )?(?P<value>{_pattern(replacements).pattern})", replace, text, flags=re.IGNORECASE)


def _in_case_of(old: str, new: str) -> str:
    """The aspect "Dark Blue" is "dark blue" within a sentence. A name such as "iPhone" or "BILLY" stays as it is."""
    return new.lower() if old.islower() and new.istitle() else new
