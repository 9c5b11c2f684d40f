"""Cells that `poet update --merge` lays over a catalogue, by id. The catalogue's own file stays as it was exported."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Any, Self

from poet.catalog.cells import Rows, require_values
from poet.catalog.rows import read_aspects, read_descriptions
from poet.catalog.table import Table, cell_text, identifier
from poet.catalog.traffic import bare_ctr_scale, clicks_of, parse_count
from poet.errors import PoetError
from poet.utils.files import Record

CORRECTIONS_FILE = "corrections.json"  # in a raw folder
CONTENT_COLUMNS = ("media", "aspects", "description", "split", "product_id")

Cells = dict[str, Any]  # by standard column; `description` is a list


def content_of(row: dict[str, Any]) -> Cells:
    """What a row says about its product, in a form that is the same for every file format."""
    require_values(row, CONTENT_COLUMNS)
    media = row.get("media", "")
    cells = {
        "media": "|".join(map(str, media)) if isinstance(media, list) else cell_text(media),
        "aspects": list(map(list, read_aspects(row))),
        "description": list(filter(None, read_descriptions(row))),
        "split": cell_text(row.get("split", "")),
        "product_id": identifier(row.get("product_id", "")),
    }
    return {column: value for column, value in cells.items() if value}


def products(table: Table, only: Collection[str] | None = None) -> dict[str, Cells]:
    """The content of each id. Rows that cannot be read are left for curating to report."""
    found: dict[str, Cells] = {}
    for _, row in table.rows:
        with suppress(PoetError):
            if "id" in row and (only is None or identifier(row["id"]) in only):
                _add(found, identifier(row["id"]), content_of(row))
    return found


def read_corrections(table: Table, ctr_unit: str) -> dict[str, Cells]:
    """The filled cells of a sheet, by id. A row that cannot be read is an error."""
    scale = bare_ctr_scale(table, ctr_unit)
    found: dict[str, Cells] = {}
    for number, row in table.rows:
        try:
            if "id" not in row:
                raise PoetError("id is empty")
            _add(found, identifier(row["id"]), content_of(row) | _traffic_of(row, scale))
        except PoetError as error:
            raise PoetError(f"row {number}: {error}") from None
    if not any(found.values()):
        raise PoetError("the sheet has nothing to merge; name its columns, as in --column description=YOURS")
    return {name: cells for name, cells in found.items() if cells}


def _add(found: dict[str, Cells], name: str, cells: Cells) -> None:
    """Rows that repeat an id give it more descriptions."""
    known = found.setdefault(name, {})
    descriptions = [*known.get("description", ()), *cells.get("description", ())]
    known.update(cells)
    if descriptions:
        known["description"] = descriptions


@dataclass(frozen=True)
class Corrections(Record):
    by_id: dict[str, Cells] = field(default_factory=dict)

    @classmethod
    def stored_in(cls, raw: Path) -> Self:
        return cls.load(raw / CORRECTIONS_FILE) if (raw / CORRECTIONS_FILE).exists() else cls()

    def with_rows(self, rows: Mapping[str, Cells]) -> Self:
        merged = {name: self.by_id.get(name, {}) | cells for name, cells in rows.items()}
        return replace(self, by_id=self.by_id | merged)

    def outliving(self, before: Table, after: Table) -> Self:
        """Those that a newer export leaves standing: it wins wherever it has itself changed a cell or removed a row."""
        old, new = (products(table, self.by_id) for table in (before, after))
        kept = {}
        for name, cells in self.by_id.items():
            if name in new:
                unchanged = [c for c in CONTENT_COLUMNS if old.get(name, {}).get(c) == new[name].get(c)]
                cells = {column: cells[column] for column in unchanged if column in cells}
            if cells and (name in new or name not in old):
                kept[name] = cells
        return replace(self, by_id=kept)

    def over(self, table: Table) -> Table:
        """The catalogue as corrected. Rows with new ids are numbered on from its last."""
        if not self.by_id:
            return table
        names = list(dict.fromkeys([*table.columns, *(column for cells in self.by_id.values() for column in cells)]))

        def rows() -> Rows:
            return ((number, list(map(row.get, names))) for number, row in self._corrected(table))

        header = [table.headers.get(name, name) for name in names]
        return Table(header, {name: place for place, name in enumerate(names)}, rows)

    def _corrected(self, table: Table) -> Iterator[tuple[int, dict[str, Any]]]:
        seen: set[str] = set()
        last = 0
        for last, row in table.rows:
            name = ""
            with suppress(PoetError):
                name = identifier(row.get("id", ""))
            if name not in self.by_id:
                yield last, row
                continue
            cells = self.by_id[name]
            if "description" not in cells:
                yield last, row | cells
            elif name not in seen:  # the correction stands for all of the id's descriptions
                yield last, row | cells | {"seg_labels": None}
            seen.add(name)
        added = (name for name in self.by_id if name not in seen)
        for number, name in enumerate(added, last + 1):
            yield number, {"id": name} | self.by_id[name]


def _traffic_of(row: dict[str, Any], ctr_scale: int) -> Cells:
    cells: Cells = {column: str(parse_count(row[column], column)) for column in ("pv", "clicks") if column in row}
    if "ctr" in row:
        cells["ctr"] = f"{clicks_of(row, Decimal(100), ctr_scale)}%"
    return cells
