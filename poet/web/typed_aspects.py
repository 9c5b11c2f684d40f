"""Parses aspects as a person types them, where a space may separate them too."""

import re
from collections.abc import Collection

from poet.text.aspects import Aspect, fold, parse_aspects
from poet.text.terms import HAN

MAX_KEY_WORDS = 5

_KEY = re.compile(r"[^\W\d][^:：]*[:：](?!//)")  # colour: but neither 10:30 nor https://
_SPACE_BEFORE_COLON = re.compile(r"\s+(?=[:：])")
_SPACE_IN_CHINESE = re.compile(rf"(?<=[{HAN}])\s+(?=[{HAN}])")


def parse_typed_aspects(text: str, known_keys: Collection[str] = ()) -> list[Aspect]:
    """Return what `parse_aspects` does, with `colour:dark blue fit:slim` and `蓝色 雪纺` each as two aspects.

    A key that follows a space is one word, unless it is among `known_keys`. JSON is taken as it stands.
    """
    aspects = parse_aspects(text)
    if text.lstrip().startswith(('["', "[{", "{")):
        return aspects
    keys = set(map(fold, known_keys))
    return parse_aspects([entry for aspect in aspects for entry in _split_at_spaces(aspect, keys)])


def _split_at_spaces(aspect: Aspect, known_keys: Collection[str]) -> list[str]:
    if not aspect.key:
        return _SPACE_IN_CHINESE.split(aspect.value)

    *keywords, key = [aspect.key] if fold(aspect.key) in known_keys else _SPACE_IN_CHINESE.split(aspect.key)
    entries = list(keywords)
    value: list[str] = []
    for word in _SPACE_BEFORE_COLON.sub("", aspect.value).split():
        if not (value and _KEY.match(word)):
            value.append(word)
            continue
        key_end, rest = re.split("[:：]", word, maxsplit=1)
        key_start = _start_of_key(value, key_end, known_keys)
        entries.append(f"{key}:{' '.join(value[:key_start])}")
        key = " ".join([*value[key_start:], key_end])
        value = [rest] if rest else []
    return [*entries, f"{key}:{' '.join(value)}"]


def _start_of_key(words: list[str], key_end: str, known_keys: Collection[str]) -> int:
    """Return where, among the words before it, the longest known key that ends in `key_end` starts."""
    starts = range(max(1, len(words) + 1 - MAX_KEY_WORDS), len(words))
    return next((start for start in starts if fold(" ".join([*words[start:], key_end])) in known_keys), len(words))
