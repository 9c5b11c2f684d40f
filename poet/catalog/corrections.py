"""Corrections: the cells that `poet update --merge` lays over a catalogue, by id.

They are stored beside the catalogue, whose own file stays as it was exported.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Any, Self

from poet.catalog.cells import Rows, cell_text, identifier, require_values
from poet.catalog.rows import read_aspects, read_texts
from poet.catalog.table import Row, Table
from poet.catalog.traffic import APPROVED_COLUMN, bare_ctr_scale, count_clicks, parse_count
from poet.errors import PoetError
from poet.utils.files import Record

CORRECTIONS_FILE = "corrections.json"  # in a raw folder
_PRODUCT_COLUMNS = ("media", "aspects", "description", "split", "product_id")

ProductCells = dict[str, Any]  # by standard column; `description` and `draft` are lists


@dataclass(frozen=True)
class Corrections(Record):
    """The corrected cells of each id. An id that the catalogue lacks is a new row."""

    by_id: dict[str, ProductCells] = field(default_factory=dict)

    @classmethod
    def stored_in(cls, raw: Path) -> Self:
        """Load the corrections in a raw folder. They are empty if it has none."""
        file = raw / CORRECTIONS_FILE
        return cls.load(file) if file.exists() else cls()

    def with_rows(self, rows: Mapping[str, ProductCells]) -> Self:
        """Return these corrections with newer cells laid over them."""
        merged = {item_id: self.by_id.get(item_id, {}) | cells for item_id, cells in rows.items()}
        return replace(self, by_id=self.by_id | merged)

    def surviving_export(self, before: Table, after: Table) -> Self:
        """Return the corrections that still hold when the export `after` replaces `before`.

        The newer export wins wherever it has itself changed a cell or removed a row.
        """
        old = read_products(before, only=self.by_id)
        new = read_products(after, only=self.by_id)
        kept = {}
        for item_id, cells in self.by_id.items():
            if item_id in new:
                unchanged = _unchanged_columns(old.get(item_id, {}), new[item_id])
                cells = {column: cells[column] for column in (*unchanged, APPROVED_COLUMN) if column in cells}
            was_removed = item_id in old and item_id not in new
            if cells and not was_removed:
                kept[item_id] = cells
        return replace(self, by_id=kept)

    def applied_to(self, table: Table) -> Table:
        """Return the table with the corrections applied. Rows with new ids are numbered on from its last row."""
        if not self.by_id:
            return table
        corrected_columns = [column for cells in self.by_id.values() for column in cells]
        columns = list(dict.fromkeys([*table.standard_columns, *corrected_columns]))

        def rows() -> Rows:
            return ((number, list(map(row.get, columns))) for number, row in self._corrected_rows(table))

        header = [table.headers.get(column, column) for column in columns]
        return Table(header, {column: i for i, column in enumerate(columns)}, rows)

    def _corrected_rows(self, table: Table) -> Iterator[tuple[int, Row]]:
        seen: set[str] = set()
        number = 0
        for number, row in table.rows:
            try:
                item_id = identifier(row.get("id", ""))
            except PoetError:  # curating reports it
                item_id = ""
            if item_id not in self.by_id:
                yield number, row
                continue
            cells = self.by_id[item_id]
            if "description" not in cells:
                yield number, row | cells
            elif item_id not in seen:  # the correction stands for all of the id's descriptions
                yield number, row | cells | {"seg_labels": None}
            seen.add(item_id)

        new_ids = (item_id for item_id in self.by_id if item_id not in seen)
        for new_number, item_id in enumerate(new_ids, number + 1):
            yield new_number, {"id": item_id} | self.by_id[item_id]


def read_products(table: Table, only: Collection[str] | None = None) -> dict[str, ProductCells]:
    """Return the cells that describe each product, by id, for all ids or for those in `only`.

    Rows that cannot be read are skipped, and left for curating to report.
    """
    by_id: dict[str, ProductCells] = {}
    for _, row in table.rows:
        if "id" not in row:
            continue
        with suppress(PoetError):
            item_id = identifier(row["id"])
            if only is None or item_id in only:
                _add_row(by_id, item_id, _product_cells(row))
    return by_id


def read_corrections(table: Table, ctr_unit: str, catalog: Table) -> dict[str, ProductCells]:
    """Return a sheet's filled cells, by id. Raises PoetError if a row cannot be read, or no cell is filled.

    A draft becomes a description if it is marked as reviewed or, in a sheet without marks, is not the catalogue's own.
    """
    ctr_scale = bare_ctr_scale(table, ctr_unit)
    by_id: dict[str, ProductCells] = {}
    for number, row in table.rows:
        try:
            if "id" not in row:
                raise PoetError("id is empty")
            _add_row(by_id, identifier(row["id"]), _product_cells(row) | _traffic_cells(row, ctr_scale))
        except PoetError as error:
            raise PoetError(f"row {number}: {error}") from None

    drafts = {item_id: cells.pop("draft") for item_id, cells in by_id.items() if "draft" in cells}
    if drafts and "reviewed" not in table.columns:
        known = read_products(catalog, only=drafts)
        for item_id, draft in drafts.items():
            if draft != known.get(item_id, {}).get("draft"):
                by_id[item_id].setdefault("description", draft)

    if drafts and not any(by_id.values()):
        raise PoetError("the sheet has nothing to merge; put `yes` in a column `reviewed` beside the drafts to accept")
    if not any(by_id.values()):
        raise PoetError("the sheet has nothing to merge; name its columns, as in --column description=YOURS")
    return {item_id: cells for item_id, cells in by_id.items() if cells}


def _product_cells(row: Row) -> ProductCells:
    """Return what a row says about its product, in a form that is the same for every file format."""
    require_values(row, _PRODUCT_COLUMNS)
    media = row.get("media", "")
    texts, is_model_written = read_texts(row)
    cells = {
        "media": "|".join(map(str, media)) if isinstance(media, list) else cell_text(media),
        "aspects": [list(aspect) for aspect in read_aspects(row)],
        "draft" if is_model_written else "description": [text for text in texts if text],
        "split": cell_text(row.get("split", "")),
        "product_id": identifier(row.get("product_id", "")),
    }
    return {column: value for column, value in cells.items() if value}


def _traffic_cells(row: Row, ctr_scale: int) -> ProductCells:
    cells: ProductCells = {
        column: str(parse_count(row[column], column)) for column in ("pv", "clicks") if column in row
    }
    if "ctr" in row:
        clicks_per_hundred = count_clicks(row, Decimal(100), ctr_scale)
        cells["ctr"] = f"{clicks_per_hundred}%"
    return cells


def _add_row(by_id: dict[str, ProductCells], item_id: str, cells: ProductCells) -> None:
    """Add a row's cells to those of its id. A repeated id gains descriptions, and its other cells are replaced."""
    known = by_id.setdefault(item_id, {})
    texts = {column: [*known.get(column, ()), *cells[column]] for column in ("description", "draft") if column in cells}
    known.update(cells | texts)


def _unchanged_columns(old: ProductCells, new: ProductCells) -> list[str]:
    return [column for column in _PRODUCT_COLUMNS if old.get(column) == new.get(column)]
