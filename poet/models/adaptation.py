"""Puts one product's aspects into the description of another."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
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
MAX_PLAIN_ASPECTS = 6
MAX_PLAIN_VALUE_LENGTH = 24

_CODE = re.compile(r"\d{5}|^其[他它]$")
_VALUE_SEPARATOR = re.compile(rf"[/,，、]|(?<=[{HAN}]) | (?=[{HAN}])")  # Casio/卡西欧; 白色 红色


class Adapted(NamedTuple):
    """Another product's description, with this product's values in it."""

    text: str
    foreign: list[str]  # the other's values that it still states, as this product has none to put in


class Slots:
    """Knows which aspects a shop's descriptions quote, so that another value can stand in the same place."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._listed = Counter[str]()  # by key, and by key and value
        self._quoted = Counter[str]()
        for example in examples[:MAX_EXAMPLES]:
            text = fold(example.text)
            for key, values in _values_by_key(example.aspects).items():
                quoted = [value for value in values if fold(value) in text]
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
                if fold(value) in own_text or not _pattern([value]).search(example.text):
                    continue
                if replacement := self._replacement(key, value, own.get(key, [])):
                    replacements.setdefault(value.lower(), replacement)
                else:
                    foreign.append(value)

        def replace(match: re.Match[str]) -> str:
            return _in_case_of(match[0], replacements.get(match[0].lower(), match[0]))

        return Adapted(_pattern(replacements).sub(replace, example.text), foreign)

    def expected_values(self, aspects: Sequence[Aspect]) -> list[str]:
        """Return the values that the shop's own description would probably quote."""
        values = _values_by_key(aspects).items()
        return [value for key, choices in values for value in choices[:1] if self._is_quoted(key, value)]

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


def describe_plainly(aspects: Sequence[Aspect], language: Language, is_title: bool) -> str:
    """Return a description that states the aspects and nothing else, such as "BILLY bookcase. Colour: White."."""
    values = _values_by_key(aspects)
    names = [value for key in NAMING_KEYS for value in values.get(key, [])]
    types = [aspect.value for aspect in aspects if canonical_key(aspect.key) == TYPE_KEY]
    heading = " ".join(without_repeats([*names, *types[:1]]))
    others = [aspect for aspect in aspects if _is_worth_stating(aspect, values)][:MAX_PLAIN_ASPECTS]
    if is_title:
        return " ".join(without_repeats([heading, *(aspect.value for aspect in others)]))
    colon, stop = ("：", "。") if language == "zh" else (": ", ". ")
    statements = [heading, *(colon.join(filter(None, aspect)) for aspect in others)]
    return "".join(text[0].upper() + text[1:] + stop for text in statements if text).strip()


def without_repeats(values: Sequence[str]) -> list[str]:
    """Leave out each value that another holds, as a product's name often holds its brand."""
    distinct = list(dict.fromkeys(filter(None, values)))
    return [
        value for value in distinct if not any(quotes(other, value) for other in distinct if len(other) > len(value))
    ]


def _is_worth_stating(aspect: Aspect, values: dict[str, list[str]]) -> bool:
    """A list of sizes or a licence's number describes nothing."""
    key = canonical_key(aspect.key)
    is_short = len(aspect.value) <= MAX_PLAIN_VALUE_LENGTH and len(values[key]) in (1, 2)
    return is_short and key not in (*NAMING_KEYS, TYPE_KEY) and not _CODE.search(aspect.value)


def quotes(text: str, value: str) -> bool:
    """Return whether a text holds a value: as whole words, in any letter case."""
    return bool(_pattern([value]).search(text))


def _values_by_key(aspects: Iterable[Aspect]) -> dict[str, list[str]]:
    by_key: dict[str, list[str]] = {}
    for aspect in aspects:
        values = by_key.setdefault(canonical_key(aspect.key), [])
        parts = map(str.strip, _VALUE_SEPARATOR.split(aspect.value))
        values += [part for part in parts if len(part) > 1 and part not in values]
    return by_key


def _entry(key: str, value: str) -> str:
    return f"{key}:{fold(value)}"


def _pattern(values: Iterable[str]) -> re.Pattern[str]:
    def whole(value: str) -> str:
        return re.escape(value) if has_chinese(value) else rf"(?<![a-z\d-]){re.escape(value)}(?![a-z\d-])"

    return re.compile("|".join(map(whole, sorted(values, key=len, reverse=True))) or "(?!)", re.IGNORECASE)


def _in_case_of(old: str, new: str) -> str:
    """The aspect "Dark Blue" is "dark blue" within a sentence. A name such as "iPhone" or "BILLY" stays as it is."""
    return new.lower() if old.islower() and new.istitle() else new
