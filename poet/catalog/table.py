"""Read the rows of a table file, with all its sheets, under the standard column names."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from poet.catalog.cells import (
    ErrorValue,
    RowReader,
    Rows,
    Sheet,
    SheetRow,
    UncomputedFormula,
    cell_text,
    is_blank,
    link_target,
)
from poet.catalog.headers import (
    find_header,
    header_aliases,
    locate_columns,
    named_headers,
    no_header_message,
    normalize_header,
)
from poet.catalog.readers import READERS, EncodingError, ReadOptions
from poet.errors import PoetError
from poet.settings import Column
from poet.text.aspects import NULLS, fold, split_entries

if TYPE_CHECKING:
    from poet.catalog.platforms.export import Export

CONTENT_COLUMNS = ("media", "aspects", "description", "draft")  # those that describe a product
TOTAL_LABELS = ("合计", "总计", "汇总", "Total", "total", "TOTAL")  # in the id column of a row of sums

NAME_SEPARATOR = re.compile("[|｜]")  # between the files of a media cell

_NO_VALUE = NULLS | {""}
_DASHES = ("-", "--", "—", "/", "N/A", "n/a")  # typed for an attribute that does not apply
_FILE_NAME = re.compile(r".*\S\.[A-Za-z]\w{1,3}")
_PRODUCT_CODE = re.compile(r"[\w-]*\d[\w.-]*", re.ASCII)

Row = dict[str, Any]  # the cells that have a value, by standard column


@dataclass(frozen=True)
class Table:
    """A header, the position of each standard column in it, and the rows below it.

    Each pass over a text file's rows reads it again, so a large one is never held in memory.
    """

    header: Sequence[Any]
    columns: dict[str, int]
    read_data_rows: RowReader
    sheet: str = ""
    hidden_rows: Collection[int] = ()
    hidden_columns: Collection[int] = ()
    merged: Collection[tuple[int, int]] = ()
    parts: Sequence["Table"] = ()  # if it joins several sheets; its row numbers are then SheetRows
    spread: Mapping[str, Sequence[int]] = field(default_factory=dict)  # the further columns of media, and of aspects
    export: "Export | None" = None  # if its rows are the products of a platform's export

    @classmethod
    def of(cls, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> "Table":
        """Return a table of rows in memory, under standard column names."""
        return cls(names, {name: i for i, name in enumerate(names)}, lambda: enumerate(rows, 1))

    @property
    def headers(self) -> dict[str, str]:
        """The header of each standard column, as the file spells it."""
        return {column: str(self.header[i]) for column, i in self.columns.items()}

    @property
    def standard_columns(self) -> list[str]:
        """The standard columns that its rows may have."""
        return list(dict.fromkeys([*self.columns, *self.spread]))

    @property
    def has_texts(self) -> bool:
        """Whether it has a column to learn from: descriptions, or a model's drafts."""
        return "description" in self.columns or "draft" in self.columns

    @property
    def rows(self) -> Iterator[tuple[int, Row]]:
        """Each row that has a value in a standard column, with its number."""
        for number, cells in self.read_data_rows():
            row = self.cells_by_column(cells)
            if row:
                yield number, row

    def cells_by_column(self, cells: Sequence[Any]) -> Row:
        """Return those of a row's cells that are in a standard column and have a value, by column."""
        row = {name: cells[i] for name, i in self.columns.items() if i < len(cells) and _has_value(cells[i])}
        if "media" in row:
            row["media"] = link_target(row["media"])
        for column, positions in self.spread.items():
            filled = {i: cells[i] for i in positions if i < len(cells) and _has_value(cells[i])}
            filled.pop(self.columns.get("description", -1), None)
            if filled and column == "media":
                row[column] = _joined_media([row.get(column), *filled.values()])
            elif filled:
                row[column] = _joined_aspects(row.get(column), {self.header[i]: cell for i, cell in filled.items()})
        if isinstance(row.get("media"), list):
            row["media"] = list(filter(_has_value, row["media"]))
        return row


def read_table(
    path: Path,
    columns: Mapping[Column, str] | None = None,
    required: Sequence[str] = ("id", "media"),
    encoding: str | None = None,
) -> Table:
    """Read a catalogue, with all its sheets, as one table. `columns` has the user's own header for a standard column.

    Raises PoetError if no header row has the required columns, or one of the user's headers is missing.
    """
    table = find_table(path, columns or {}, [required], encoding)
    if table is None:
        raise PoetError(no_header_message(path, required))
    require_named_headers(table, columns or {}, path)
    return table


def find_table(
    path: Path, columns: Mapping[Column, str], choices: Sequence[Sequence[str]], encoding: str | None
) -> Table | None:
    """Return, as one table, the sheets that have the first choice of required columns that any sheet has."""
    names, loose = header_aliases(columns)
    for required in choices:
        if tables := find_tables(path, names, loose, required=required, encoding=encoding):
            # A sheet of stock or prices has ids too.
            with_content = [table for table in tables if table.columns.keys() & CONTENT_COLUMNS]
            return join_sheets(with_content or tables)
    return None


def require_named_headers(table: Table, columns: Mapping[Column, str], path: Path) -> None:
    """Raise PoetError if the table lacks one of the user's own headers."""
    for column, header in named_headers(columns).items():
        if column not in table.standard_columns:
            raise PoetError(f"{path.name}: there is no column {header!r}")


def find_tables(
    path: Path,
    names: Mapping[str, str],
    loose: Mapping[str, str] | None = None,
    *,
    required: Sequence[str],
    encoding: str | None = None,
) -> list[Table]:
    """Return a table for each visible sheet whose header has the required columns.

    `names` maps normalised headers to columns, and `loose` is tried for the columns that it leaves open.
    Raises PoetError if the file cannot be read.
    """
    read_sheets = READERS.get(path.suffix.lower())
    if read_sheets is None:
        raise PoetError(f"{path.name}: a table's name ends in one of {', '.join(READERS)}")
    if not path.is_file():
        raise PoetError(f"{path.name}: no such file")
    if not path.stat().st_size:
        raise PoetError(f"{path.name} is empty: it has no header row")
    loose = loose or {}

    def meanings(cell: Any) -> set[str]:
        header = normalize_header(cell)
        return {aliases[header] for aliases in (names, loose) if header in aliases}

    options = ReadOptions(encoding, is_heading=lambda cell: required[-1] in meanings(cell))
    tables = []
    with _naming_the_file(path, encoding):
        for sheet in read_sheets(path, options):
            found = find_header(sheet, meanings, required)
            if not found:
                continue
            header, rows_above_data = found
            columns = locate_columns(header, names, loose)
            data_rows = partial(_data_rows, path, encoding, sheet, rows_above_data, header, columns)
            table = Table(header, columns, data_rows, sheet.name, sheet.hidden_rows, sheet.hidden_columns, sheet.merged)
            tables.append(table)
            if sheet.separator:  # the other separators would only read the same file again
                break
    return tables


def join_sheets(tables: Sequence[Table]) -> Table:
    """Return one table of all their rows. Columns are matched by meaning, or else by header, in any order."""
    if len(tables) == 1:
        return tables[0]

    # A column's source is its position in each sheet, or None where a sheet lacks it.
    layouts = [_column_positions(table) for table in tables]
    keys = dict.fromkeys(key for layout in layouts for key in layout)
    source_of = {key: tuple(layout.get(key) for layout in layouts) for key in keys}
    sources = list(dict.fromkeys(source_of.values()))  # a column that is both id and product_id appears once

    header = []
    hidden_columns = set()
    for column, source in enumerate(sources):
        origins = [(table, i) for table, i in zip(tables, source, strict=True) if i is not None]
        first_table, first_position = origins[0]
        header.append(first_table.header[first_position])
        if any(i in table.hidden_columns for table, i in origins):
            hidden_columns.add(column)

    hidden_rows: set[SheetRow] = set()
    for position, table in enumerate(tables):
        hidden_rows.update(SheetRow.of(position, table.sheet, number) for number in table.hidden_rows)

    def rows() -> Rows:
        for position, table in enumerate(tables):
            indices = [source[position] for source in sources]
            for number, cells in table.read_data_rows():
                yield SheetRow.of(position, table.sheet, number), [None if i is None else cells[i] for i in indices]

    columns = {name: sources.index(source_of[name]) for table in tables for name in table.columns}
    return Table(header, columns, rows, hidden_rows=hidden_rows, hidden_columns=hidden_columns, parts=tables)


def _has_value(cell: Any) -> bool:
    """Return False for a blank cell, and for text such as NULL that stands for one."""
    if isinstance(cell, str):
        return cell.strip() not in _NO_VALUE
    return cell is not None and cell == cell


def _joined_media(cells: Sequence[Any]) -> list[Any]:
    names: list[Any] = []
    for cell in map(link_target, filter(None, cells)):
        names += cell if isinstance(cell, list) else NAME_SEPARATOR.split(cell_text(cell))
    return list(dict.fromkeys(names))


def _joined_aspects(written: Any, attributes: Mapping[Any, Any]) -> Any:
    """Return the entries of an `aspects` cell, followed by a key and its values for each attribute's cell."""
    try:
        entries = split_entries(written if isinstance(written, list | dict | None) else cell_text(written))
    except PoetError:
        return written  # whoever reads the row reports it
    for header, cell in attributes.items():
        if not isinstance(cell, ErrorValue | UncomputedFormula):
            values = cell if isinstance(cell, list) else NAME_SEPARATOR.split(cell_text(cell))
            entries.append([cell_text(header), [value for value in values if value not in _DASHES]])
    return entries


def _column_positions(table: Table) -> dict[Any, int]:
    """Return each column's position, by its standard name, or else by its header and how often that has occurred."""
    positions: dict[Any, int] = dict(table.columns)
    occurrences = Counter[str]()
    for i, cell in enumerate(table.header):
        if i not in table.columns.values():
            header = "" if is_blank(cell) else fold(cell_text(cell))
            occurrences[header] += 1
            positions[header, occurrences[header]] = i
    return dict(sorted(positions.items(), key=lambda entry: entry[1]))


def _data_rows(
    path: Path, encoding: str | None, sheet: Sheet, skip: int, header: Sequence[Any], columns: Mapping[str, int]
) -> Rows:
    """Yield the rows after the first `skip`, less the blank ones. Raises PoetError for one that is wrongly quoted."""
    width = len(header)
    with _naming_the_file(path, encoding):
        for number, cells in islice(sheet.rows(), skip, None):
            if sheet.separator and _holds_several_rows(cells, sheet.separator, width, columns):
                raise PoetError(f"row {number} opens a quote that takes in the next row; close or remove it")
            if len(cells) > width and not all(map(is_blank, cells[width:])):
                raise PoetError(f"row {number} has more cells than the header; quote text that holds the separator")
            if not all(map(is_blank, cells)) and cells != header:  # joined exports repeat their header
                yield number, cells


def _holds_several_rows(cells: Sequence[str], separator: str, width: int, columns: Mapping[str, int]) -> bool:
    """Return whether two of a row's lines each look like a row of their own.

    Two stray quotes are valid CSV, so only the content can tell.
    """
    text = separator.join(cells)
    if "\n" not in text and "\r" not in text:
        return False

    def looks_like_a_row(line: str) -> bool:
        fields = [field.strip(' "') for field in line.split(separator)]
        if separator == "\t":  # prose has commas, but no tabs
            return True
        if "media" in columns:
            return bool(_FILE_NAME.fullmatch(fields[columns["media"]]))
        return bool(_PRODUCT_CODE.fullmatch(fields[columns.get("id", 0)]))

    full_lines = [line for line in text.splitlines() if line.count(separator) >= max(1, width - 1)]
    return len(full_lines) > 1 and sum(map(looks_like_a_row, full_lines)) > 1


@contextmanager
def _naming_the_file(path: Path, encoding: str | None) -> Iterator[None]:
    """Turn any fault in reading into a PoetError that names the file."""
    try:
        yield
    except EncodingError:
        raise
    except UnicodeError:
        raise EncodingError(path, encoding) from None
    except (PoetError, csv.Error, ValueError) as error:
        raise PoetError(f"{path.name}: {error}") from None
