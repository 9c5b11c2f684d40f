"""`poet caption --for-import`: choose an export's products, and take the captions that may be published to its import.

The captions go to a sheet first. The import is made from that sheet, at once and again after a person's review.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from poet.catalog.cells import FORMULA_GUARD, cell_text, identifier, require_values
from poet.catalog.drafts import is_marked_reviewed
from poet.catalog.headers import LOOSE_HEADERS, normalize_header
from poet.catalog.platforms.export import PLATFORMS, Export
from poet.catalog.source import CatalogSource
from poet.catalog.table import Row, find_tables, join_sheets
from poet.errors import PoetError
from poet.text.layout import tidy_lines

FIRST_COLUMN = "caption"  # in the sheet; any further column is there under its own name

_NOT_FLAGGED = ("false", "0")


class ImportSummary(NamedTuple):
    written: int  # products in the import file
    held_back: int  # products whose caption was rejected, or needs review and is not accepted yet
    without_caption: int


@dataclass(frozen=True)
class ImportPlan:
    """Which texts of which products an import is to set."""

    source: CatalogSource
    export: Export
    columns: Mapping[str, str]  # the export's name for each of the sheet's columns of captions
    wanted: Mapping[str, Collection[str]]  # the ids to write, by the export's column

    @classmethod
    def of(cls, source: CatalogSource, written: Sequence[str], overwrite: bool) -> Self:
        """Plan for the columns that the models write. Raises PoetError if the catalogue is no platform's export."""
        export = source.table.export
        if export is None:
            names = ", ".join(platform.name for platform in PLATFORMS)
            raise PoetError(
                f"--for-import takes an export as its platform wrote it ({names}); {source.file.name} is none"
            )

        first, *further = written
        columns = {FIRST_COLUMN: export.column_named(first) or "description"}
        columns |= {header: name for header in further if (name := export.column_named(header))}
        all_ids = {product.id for product in export.products}
        wanted = {name: all_ids if overwrite else export.lacking(name) for name in columns.values()}
        return cls(source, export, columns, wanted)

    @property
    def ids(self) -> set[str]:
        """The products that are to get any text."""
        return {name for ids in self.wanted.values() for name in ids}

    def to_caption(self, done: Collection[str] = ()) -> CatalogSource:
        """Return the catalogue of the products that still need a caption, with a column for a reviewer's mark."""
        table = self.source.table
        ids = self.ids.difference(done)
        rows = [(number, cells) for number, cells in table.read_data_rows() if cells[table.columns["id"]] in ids]
        # Under its own name, an old text would win over the accepted caption in `poet update --merge`.
        header = [f"previous {name}" if name in self.wanted else name for name in table.header]
        chosen = replace(table, header=[*header, "reviewed"], read_data_rows=lambda: iter(rows))
        return replace(self.source, table=chosen)

    def write(self, out: Path, sheet: Path | None, decided: Mapping[str, str]) -> ImportSummary:
        """Write the import from the sheet's unflagged or accepted captions.

        `decided` has the first column's texts from `poet review`, and "" for a rejection. It counts before the sheet.
        """
        texts, held_back = self._read_sheet(sheet) if sheet else ({}, set())
        column = self.columns[FIRST_COLUMN]
        for product in decided.keys() & self.wanted[column]:
            if decided[product]:
                texts.setdefault(product, {})[column] = decided[product]
                held_back.discard(product)
            else:
                texts.pop(product, None)
                held_back.add(product)
        self.export.write_import(out, texts)
        return ImportSummary(len(texts), len(held_back), len(self.ids - held_back - texts.keys()))

    def _read_sheet(self, sheet: Path) -> tuple[dict[str, dict[str, str]], set[str]]:
        """Return the texts that may be published, and the ids of the products that have one that may not."""
        headers = ["id", *self.columns, *map(_flag_header, self.columns)]
        names = {normalize_header(header): header for header in headers}
        marks = dict.fromkeys(LOOSE_HEADERS["reviewed"], "reviewed")
        tables = find_tables(sheet, names, marks, required=headers)
        if not tables:
            raise PoetError(f"{sheet.name} is not a sheet of captions: it needs the columns {', '.join(headers)}")

        texts: dict[str, dict[str, str]] = {}
        held_back = set()
        for number, row in join_sheets(tables).rows:
            try:
                require_values(row, headers)
                product = identifier(row.get("id", ""))
            except PoetError as error:
                raise PoetError(f"{sheet.name}: row {number}: {error}") from None
            for header, name in self.columns.items():
                caption = tidy_lines(FORMULA_GUARD.sub("", cell_text(row.get(header, ""))))
                if not caption or product not in self.wanted[name]:
                    continue
                if _may_be_published(row, header):
                    texts.setdefault(product, {})[name] = caption
                else:
                    held_back.add(product)
        return texts, held_back


def review_sheet_for(out: Path) -> Path:
    """Return where the captions for an import file go."""
    return out.with_name(f"{out.stem}-review.xlsx")


def _flag_header(header: str) -> str:
    return "needs_review" if header == FIRST_COLUMN else f"{header}_needs_review"


def _may_be_published(row: Row, header: str) -> bool:
    """A reviewer's word counts before the flag: `yes` lets a caption in, and any other keeps it out."""
    if "reviewed" in row:
        return is_marked_reviewed(row)
    return cell_text(row.get(_flag_header(header), "")).lower() in _NOT_FLAGGED
