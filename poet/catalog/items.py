"""What curating yields: the items that are kept, and the rows that are not."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from poet.files import digest, read_json_lines, write_json_lines
from poet.text.aspects import Aspect

SPLITS = ("train", "val", "test")


@dataclass(slots=True)
class Item:
    id: str
    media: list[str]
    aspects: list[Aspect]
    descriptions: list[str]
    split: str = ""
    product_id: str = ""
    digests: list[str] = field(default_factory=list)  # of each file's content; "" for a missing one
    rows: list[int] = field(default_factory=list)

    def marks(self) -> list[str]:
        """Short hashes of its id and its files, by which a model remembers what it was trained on."""
        return [mark[:16] for mark in (digest(self.id), *self.digests)]

    def drop(self, kind: str, reason: str) -> "list[Dropped]":
        return [Dropped(self.id, row, kind, reason) for row in self.rows]


@dataclass(frozen=True, slots=True)
class Dropped:
    id: str
    row: int
    kind: str  # invalid, pv, ctr, repeat, twin or media
    reason: str


def save_items(path: Path, items: Iterable[Item]) -> None:
    """By id and without row numbers, so that a reordered export of the same items changes nothing."""
    fields = ("id", "split", "media", "digests", "aspects", "descriptions")
    ordered = sorted(items, key=lambda item: item.id)
    write_json_lines(path, ({name: getattr(item, name) for name in fields} for item in ordered))


def load_items(path: Path) -> list[Item]:
    return [Item(**row | {"aspects": [Aspect(*a) for a in row["aspects"]]}) for row in read_json_lines(path)]
