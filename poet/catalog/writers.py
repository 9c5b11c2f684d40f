"""Tables as files for people and programs. Text stays text: no cell becomes a formula."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from poet.catalog.cells import FormattedDate, FormattedNumber

MAX_WORKBOOK_ROWS, MAX_WORKBOOK_CELL = 2**20 - 1, 32_767
_NUMBER = re.compile(r"[+-]?[\d.,]+(e[+-]?\d+)? ?%?|-", re.IGNORECASE)

Rows = Iterable[Sequence[Any]]


class Numeral(str):
    """A JSON number with its digits kept, since an id may be longer than a float is exact."""


class HiddenColumn(str):
    """The name of a column that a workbook hides."""


class HiddenRow(list[Any]):
    """The cells of a row that a workbook hides."""


def _as_json(cell: Any) -> Any:
    if isinstance(cell, dict):
        return {key: _as_json(value) for key, value in cell.items()}
    if isinstance(cell, list | tuple):
        return list(map(_as_json, cell))
    if isinstance(cell, float):
        return None if cell != cell else int(cell) if cell.is_integer() and abs(cell) < 1e15 else cell
    return json.loads(cell) if isinstance(cell, Numeral) else cell


def as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return str(cell)
    if isinstance(cell, FormattedNumber):
        return cell.shown()
    value = _as_json(cell)
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def _csv(path: Path, header: Sequence[str], rows: Rows) -> None:
    def inert(cell: Any) -> str:
        text = as_text(cell)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text) else text

    with path.open("w", encoding="utf-8-sig", newline="") as file:  # without the mark, Excel garbles Chinese
        writer = csv.writer(file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
        writer.writerow(map(inert, header))
        writer.writerows(map(inert, row) for row in rows)


def _json_lines(path: Path, header: Sequence[str], rows: Rows) -> None:
    """A cell that is `...` leaves its key out."""
    with path.open("w", encoding="utf-8") as file:
        for row in rows:
            record = {name: _as_json(cell) for name, cell in zip(header, row, strict=True) if cell is not ...}
            file.write(json.dumps(record, ensure_ascii=False, default=str) + "\n")


def workbook_cell(sheet: Any, value: Any) -> Any:
    """Text is cut to what a cell holds."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if isinstance(value, FormattedNumber | FormattedDate):
        cell = WriteOnlyCell(sheet, value)
        cell.number_format = value.number_format
        return cell
    number = _as_json(value)
    if isinstance(number, int | float | Decimal) and abs(float(number)) < 10**15:  # Excel would round a longer one
        return number
    if value in (None, "") or (isinstance(value, date | time | timedelta) and not getattr(value, "tzinfo", None)):
        return value or None
    cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", as_text(value)[:MAX_WORKBOOK_CELL]))
    cell.data_type, cell.number_format = "s", "@"
    return cell


def _workbook(path: Path, header: Sequence[str], rows: Rows) -> None:
    from openpyxl import Workbook
    from openpyxl.utils import get_column_letter

    book = Workbook(write_only=True)
    sheet = book.create_sheet("captions")
    sheet.freeze_panes = "A2"
    for number, name in enumerate(header, 1):
        column = sheet.column_dimensions[get_column_letter(number)]
        column.width = 80 if name.startswith("caption") else 20
        column.hidden = isinstance(name, HiddenColumn)
    sheet.append([workbook_cell(sheet, name) for name in header])
    for number, row in enumerate(rows, 2):
        if isinstance(row, HiddenRow):
            sheet.row_dimensions[number].hidden = True
        sheet.append([workbook_cell(sheet, cell) for cell in row])
    book.save(path)


def _parquet(path: Path, header: Sequence[str], rows: Rows) -> None:
    import pyarrow
    from pyarrow import parquet

    def column(cells: Sequence[Any]) -> Any:
        with suppress(pyarrow.ArrowException, OverflowError):  # a sheet's column can mix numbers and text
            if not any(isinstance(cell, dict) for cell in cells):  # a struct would give every row the others' keys
                return pyarrow.array([json.loads(cell) if isinstance(cell, Numeral) else cell for cell in cells])
        return pyarrow.array([None if cell is None else as_text(cell) for cell in cells])

    columns = list(zip(*rows, strict=True)) or [()] * len(header)
    parquet.write_table(pyarrow.table(list(map(column, columns)), names=list(header)), path)


WRITERS: dict[str, Callable[[Path, Sequence[str], Rows], None]] = {
    ".csv": _csv,
    ".tsv": _csv,
    ".xlsx": _workbook,
    ".jsonl": _json_lines,
    ".parquet": _parquet,
}
