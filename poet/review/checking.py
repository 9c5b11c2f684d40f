"""The guard's check of a text that a reviewer is editing. It only warns, and needs no network of the model's."""

import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from poet.guard.constraints import Wishes, has_repeats
from poet.guard.lexicon import Lexicon
from poet.models.config import GUARD_FILE, LEXICON_FILE
from poet.settings import Guard
from poet.text.aspects import Aspect
from poet.text.terms import HAN
from poet.utils.files import read_json

MAX_WARNINGS = 10  # of one kind

_UNIT = re.compile(rf"[{HAN}]|[^\W{HAN}]+|\S")  # a Chinese character, a word or a mark

Kind = Literal["banned", "unlawful", "unsupported", "missing", "repeats", "too_long"]
Finder = Callable[[str], Collection[str]]


class Objection(BaseModel):
    kind: Kind
    text: str = ""  # the words at fault as the reviewer wrote them, or the keyword that is missing


@dataclass(frozen=True)
class EditChecker:
    lexicon: Lexicon
    wishes: Wishes  # with the shop's lists

    @classmethod
    def for_model(cls, folder: Path, shop_words: Guard | None, wishes: Wishes) -> Self:
        """Return the check that a model's own captions pass. Without `shop_words`, those in its folder count."""
        lexicon = Lexicon.load(folder / LEXICON_FILE) if (folder / LEXICON_FILE).exists() else Lexicon()
        stored = read_json(folder / GUARD_FILE) if (folder / GUARD_FILE).exists() else {}
        stored_words = Guard(banned=stored.get("banned", []), allowed=stored.get("allowed", []))
        return cls(lexicon, wishes.with_shop_lists(shop_words or stored_words))

    def __call__(self, text: str, aspects: Sequence[Aspect]) -> list[Objection]:
        finders: dict[Kind, Finder] = {
            "banned": replace(self.wishes, guard=False).unwanted,
            "unlawful": replace(self.wishes, guard=True, banned=()).unwanted,
            "unsupported": self.lexicon.claim_checker(aspects),
        }
        objections = []
        for kind, find in finders.items():
            passages = (_passage(text, find, found) for found in list(dict.fromkeys(find(text)))[:MAX_WARNINGS])
            objections += [Objection(kind=kind, text=passage) for passage in dict.fromkeys(passages)]

        objections += [Objection(kind="missing", text=keyword) for keyword in self.wishes.missing(text)]
        if has_repeats(text):
            objections.append(Objection(kind="repeats"))
        if self.wishes.max_length and len(text) > self.wishes.max_length:
            objections.append(Objection(kind="too_long"))
        return objections


def _passage(text: str, find: Finder, found: str) -> str:
    """Return the shortest passage that gives a finding. The guard itself reports "silk", where the text has 真丝."""
    starts, ends = zip(*(unit.span() for unit in _UNIT.finditer(text)), strict=True)
    end = ends[min(bisect_left(ends, True, key=lambda end: found in find(text[:end])), len(ends) - 1)]
    first_without = bisect_left(starts, True, key=lambda start: found not in find(text[start:end]))
    return text[starts[max(first_without - 1, 0)] : end]
