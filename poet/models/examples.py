"""The shop's described products, searched for those most like a new one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from poet.catalog.items import Item
from poet.features.store import Features, FeatureStore
from poet.settings import Language
from poet.text.aspects import Aspect
from poet.utils.files import check_format, read_json, write_json

FORMAT = 1
EXAMPLES_FILE = "examples.json"


class Example(NamedTuple):
    """A training product."""

    aspects: list[Aspect]
    text: str


@dataclass(frozen=True)
class ExampleIndex:
    examples: list[Example]

    @classmethod
    def fit(cls, items: Iterable[Item], store: FeatureStore, language: Language) -> Self:
        return cls([Example(item.aspects, item.descriptions[0]) for item in items])

    def nearest(self, features: Features | None, aspects: Sequence[Aspect], count: int) -> list[Example]:
        """Return the products most like this one, the nearest first."""
        return sorted(self.examples, key=lambda example: -len(set(example.aspects) & set(aspects)))[:count]

    def save(self, folder: Path) -> None:
        write_json(folder / EXAMPLES_FILE, {"format": FORMAT, "examples": self.examples})

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = check_format(read_json(folder / EXAMPLES_FILE), FORMAT, folder)
        return cls([Example([Aspect(*pair) for pair in aspects], text) for aspects, text in stored["examples"]])
