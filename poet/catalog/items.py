"""What curating yields: the items that are kept, and the rows that are not."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from poet.catalog.cells import SheetRow
from poet.text.aspects import Aspect
from poet.utils.files import digest, read_json_lines, write_json_lines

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
    seg_labels: Sequence[list[int]] = ()  # 1 where a phrase ends, for each description or none

    def marks(self) -> list[str]:
        """Short hashes of its id and its files, by which a model remembers what it was trained on."""
        return [mark[:16] for mark in (digest(self.id), *filter(None, self.digests))]

    def drop(self, kind: str, reason: str) -> "list[DroppedRow]":
        return [DroppedRow(self.id, row, kind, reason) for row in self.rows]


class DroppedRow(NamedTuple):
    id: str
    row: int
    kind: str  # invalid, unmatched, pv, ctr, repeat, language, twin or media
    reason: str

    def record(self) -> dict[str, object]:
        """Its fields for JSON. Where several sheets were read, `row` counts within `sheet`."""
        place = {"row": self.row.number, "sheet": self.row.sheet} if isinstance(self.row, SheetRow) else {}
        return self._asdict() | place


def save_items(path: Path, items: Iterable[Item]) -> None:
    """By id and without row numbers, so that a reordered export of the same items changes nothing."""

    def stored(item: Item) -> dict[str, object]:
        fields = ["id", "split", "media", "digests", "aspects", "descriptions"] + ["seg_labels"] * any(item.seg_labels)
        return {name: getattr(item, name) for name in fields}

    write_json_lines(path, map(stored, sorted(items, key=lambda item: item.id)))


def read_items(path: Path, split: str | None = None) -> Iterator[Item]:
    rows = (row for row in read_json_lines(path) if split in (None, row["split"]))
    return (Item(**row | {"aspects": [Aspect(*a) for a in row["aspects"]]}) for row in rows)


def load_items(path: Path) -> list[Item]:
    return list(read_items(path))
