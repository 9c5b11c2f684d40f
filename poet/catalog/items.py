"""What curation yields: the items that are kept, and the rows that are dropped."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from poet.catalog.cells import SheetRow
from poet.text.aspects import Aspect
from poet.utils.files import digest, read_json_lines, write_json_lines

SPLITS = ("train", "val", "test")
NO_DESCRIPTION = "description is empty"
NOTHING_TO_DESCRIBE = "media is empty, and there are no aspects to write from"

_SHORT_HASH_LENGTH = 16
_STORED_FIELDS = ("id", "split", "media", "digests", "aspects", "descriptions")


class DroppedRow(NamedTuple):
    """A catalogue's row that is left out, and why."""

    id: str
    row: int
    kind: str  # invalid, unmatched, pv, ctr, repeat, language, twin or media
    reason: str

    def record(self) -> dict[str, object]:
        """Return the fields for JSON. Where several sheets were read, `row` counts within `sheet`."""
        if isinstance(self.row, SheetRow):
            return self._asdict() | {"row": self.row.number, "sheet": self.row.sheet}
        return self._asdict()


@dataclass(slots=True)
class Item:
    """One example: a product's media and aspects, with the descriptions from every row that has its id."""

    id: str
    media: list[str]  # empty for a product that is known by its aspects alone
    aspects: list[Aspect]
    descriptions: list[str]
    split: str = ""
    product_id: str = ""
    digests: list[str] = field(default_factory=list)  # of each file's content; "" for a missing one
    rows: list[int] = field(default_factory=list)  # their numbers in the catalogue
    seg_labels: Sequence[list[int]] = ()  # 1 where a phrase ends, for each description or none
    is_model_written: bool = False  # whether the descriptions are drafts that nobody has reviewed

    def identity_hashes(self) -> list[str]:
        """Return short hashes of the id and the files, by which a model remembers what it was trained on."""
        hashes = [digest(self.id), *filter(None, self.digests)]
        return [full[:_SHORT_HASH_LENGTH] for full in hashes]

    def drop(self, kind: str, reason: str) -> list[DroppedRow]:
        """Return each of the item's rows as dropped for this reason."""
        return [DroppedRow(self.id, row, kind, reason) for row in self.rows]


def save_items(path: Path, items: Iterable[Item]) -> None:
    """Write the items as JSON Lines.

    They are sorted by id and have no row numbers, so that a reordered export of the same items changes nothing.
    """
    write_json_lines(path, map(_stored_fields, sorted(items, key=lambda item: item.id)))


def read_items(path: Path, split: str | None = None) -> Iterator[Item]:
    """Yield the saved items one at a time: all of them, or those of one split."""
    for fields in read_json_lines(path):
        if split is None or fields["split"] == split:
            fields["aspects"] = [Aspect(*pair) for pair in fields["aspects"]]
            yield Item(**fields)


def load_items(path: Path) -> list[Item]:
    """Return all saved items."""
    return list(read_items(path))


def _stored_fields(item: Item) -> dict[str, object]:
    fields = {name: getattr(item, name) for name in _STORED_FIELDS}
    if any(item.seg_labels):
        fields["seg_labels"] = item.seg_labels
    if item.is_model_written:
        fields["is_model_written"] = True
    return fields
