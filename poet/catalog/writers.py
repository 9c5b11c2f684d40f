"""Write a table as a file for people or programs. Text stays text: no cell becomes a formula.

`WRITERS`, at the end, has the writer for each suffix.
"""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from poet.catalog.cells import ROUNDED_FROM, FormattedDate, FormattedNumber, Numeral

MAX_WORKBOOK_ROWS = 2**20 - 1  # below the header
MAX_WORKBOOK_CELL = 32_767  # characters
THUMBNAIL_SIZE = 120  # pixels, of the longer side

_COLUMN_WIDTH = 20  # characters, which hold a thumbnail too
_WIDE_COLUMNS = {"caption": 80, "doubts": 45}  # by the start of the name
_THUMBNAIL_MARGIN = 3  # pixels
_MARK_COLOUR = "FFB00020"
_FLAG_COLOUR = "FFFFE699"
_FORMULA_STARTS = ("=", "+", "-", "@")
_NUMBER_OR_DASH = re.compile(r"[+-]?[\d.,]+(e[+-]?\d+)? ?%?|-", re.IGNORECASE)

_Rows = Iterable[Sequence[Any]]


class HiddenColumn(str):
    """The name of a column that a workbook hides."""


class HiddenRow(list[Any]):
    """The cells of a row that a workbook hides."""


class TextRun(NamedTuple):
    text: str
    is_marked: bool = False


class Paragraph(NamedTuple):
    """A workbook's cell whose text wraps, with the marked runs in bold red."""

    runs: Sequence[TextRun]


class Flag(NamedTuple):
    """A workbook's cell that is TRUE or FALSE, and coloured if TRUE."""

    is_raised: bool


class Thumbnail(NamedTuple):
    """A workbook's cell that is empty, with a picture over it."""

    jpeg: bytes  # at most THUMBNAIL_SIZE pixels each way


def as_text(cell: Any) -> str:
    """Return a cell as text: a formatted number as it is shown, a list or mapping as JSON, and no value as ""."""
    if isinstance(cell, str):
        return str(cell)
    if isinstance(cell, FormattedNumber):
        return cell.display_text()
    value = _json_value(cell)
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def workbook_cell(sheet: Any, value: Any) -> Any:
    """Return what to append to a write-only openpyxl sheet for a value. Text is cut to what a cell holds."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if isinstance(value, FormattedNumber | FormattedDate):
        cell = WriteOnlyCell(sheet, value)
        cell.number_format = value.number_format
        return cell
    number = _json_value(value)
    if isinstance(number, int | float | Decimal) and abs(float(number)) < ROUNDED_FROM:
        return number
    if value in (None, ""):
        return None
    if isinstance(value, date | time | timedelta) and not getattr(value, "tzinfo", None):  # a workbook has no zones
        return value

    text = as_text(value)[:MAX_WORKBOOK_CELL]
    cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", text))
    cell.data_type = "s"  # a string, even if it starts with =
    cell.number_format = "@"  # and still text after it is edited
    return cell


def _json_value(cell: Any) -> Any:
    if isinstance(cell, dict):
        return {key: _json_value(value) for key, value in cell.items()}
    if isinstance(cell, list | tuple):
        return list(map(_json_value, cell))
    if isinstance(cell, float):
        if math.isnan(cell):
            return None
        return int(cell) if cell.is_integer() and abs(cell) < ROUNDED_FROM else cell
    return json.loads(cell) if isinstance(cell, Numeral) else cell


def _escape_formula(cell: Any) -> str:
    text = as_text(cell)
    if text.lstrip().startswith(_FORMULA_STARTS) and not _NUMBER_OR_DASH.fullmatch(text):
        return f"'{text}"
    return text


def _write_delimited(path: Path, header: Sequence[str], rows: _Rows) -> None:
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # without the byte order mark, Excel garbles Chinese
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(map(_escape_formula, header))
        writer.writerows(map(_escape_formula, row) for row in rows)


def _write_json_lines(path: Path, header: Sequence[str], rows: _Rows) -> None:
    """Write an object for each row. A cell that is `...` leaves its key out."""
    with path.open("w", encoding="utf-8") as file:
        for row in rows:
            record = {name: _json_value(cell) for name, cell in zip(header, row, strict=True) if cell is not ...}
            file.write(json.dumps(record, ensure_ascii=False, default=str) + "\n")


def _write_workbook(path: Path, header: Sequence[str], rows: _Rows) -> None:
    from openpyxl import Workbook

    book = Workbook(write_only=True)
    writer = _SheetWriter(book.create_sheet("captions"), header)
    for number, row in enumerate(rows, 2):
        writer.append(number, row)
    book.save(path)


class _SheetWriter:
    """Streams rows into a write-only sheet. Only the thumbnails stay in memory."""

    def __init__(self, sheet: Any, header: Sequence[str]) -> None:
        from openpyxl.cell.text import InlineFont
        from openpyxl.styles import DEFAULT_FONT, Alignment, PatternFill
        from openpyxl.utils import get_column_letter

        self.sheet = sheet
        self.wrapped = Alignment(wrap_text=True)
        self.flag_fill = PatternFill("solid", fgColor=_FLAG_COLOUR)
        self.mark_font = InlineFont(rFont=DEFAULT_FONT.name, sz=DEFAULT_FONT.sz, b=True, color=_MARK_COLOUR)

        sheet.freeze_panes = "A2"
        for number, name in enumerate(header, 1):
            column = sheet.column_dimensions[get_column_letter(number)]
            widths = (width for start, width in _WIDE_COLUMNS.items() if name.startswith(start))
            column.width = next(widths, _COLUMN_WIDTH)
            column.hidden = isinstance(name, HiddenColumn)
        sheet.append([workbook_cell(sheet, name) for name in header])

    def append(self, number: int, row: Sequence[Any]) -> None:
        if isinstance(row, HiddenRow):
            self.sheet.row_dimensions[number].hidden = True
        cells = []
        for column, value in enumerate(row):
            if isinstance(value, Paragraph):
                cells.append(self._paragraph_cell(value))
            elif isinstance(value, Flag):
                cells.append(self._flag_cell(value))
            elif isinstance(value, Thumbnail):
                self._place_thumbnail(value, number, column)
                cells.append(None)
            else:
                cells.append(workbook_cell(self.sheet, value))
        self.sheet.append(cells)

    def _paragraph_cell(self, paragraph: Paragraph) -> Any:
        from openpyxl.cell.rich_text import CellRichText, TextBlock

        cell = workbook_cell(self.sheet, "".join(run.text for run in paragraph.runs))
        if cell is None:
            return None
        cell.alignment = self.wrapped
        if any(run.is_marked for run in paragraph.runs):
            runs = _storable_runs(paragraph.runs)
            cell.value = CellRichText([TextBlock(self.mark_font, text) if marked else text for text, marked in runs])
        return cell

    def _flag_cell(self, flag: Flag) -> Any:
        from openpyxl.cell.cell import WriteOnlyCell

        if not flag.is_raised:
            return False
        cell = WriteOnlyCell(self.sheet, True)
        cell.fill = self.flag_fill
        return cell

    def _place_thumbnail(self, thumbnail: Thumbnail, number: int, column: int) -> None:
        """Both corners are tied to the one cell, so that the picture follows its row through a filter or a sort."""
        from openpyxl.drawing.image import Image
        from openpyxl.drawing.spreadsheet_drawing import AnchorMarker, TwoCellAnchor
        from openpyxl.utils.units import pixels_to_EMU, pixels_to_points

        def corner(x: int, y: int) -> AnchorMarker:
            left = pixels_to_EMU(_THUMBNAIL_MARGIN + x)
            top = pixels_to_EMU(_THUMBNAIL_MARGIN + y)
            return AnchorMarker(col=column, colOff=left, row=number - 1, rowOff=top)

        image = Image(io.BytesIO(thumbnail.jpeg))
        image.anchor = TwoCellAnchor("twoCell", corner(0, 0), corner(image.width, image.height))
        self.sheet.add_image(image)
        self.sheet.row_dimensions[number].height = pixels_to_points(THUMBNAIL_SIZE + 2 * _THUMBNAIL_MARGIN)


def _storable_runs(runs: Sequence[TextRun]) -> list[TextRun]:
    """A run of only white space joins the one before it, because openpyxl would not tell Excel to preserve it."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    stored: list[TextRun] = []
    for run in runs:
        text = ILLEGAL_CHARACTERS_RE.sub(" ", run.text)
        if stored and text.isspace():
            stored[-1] = TextRun(stored[-1].text + text, stored[-1].is_marked)
        else:
            stored.append(TextRun(text, run.is_marked))
    return stored


def _write_parquet(path: Path, header: Sequence[str], rows: _Rows) -> None:
    import pyarrow
    from pyarrow import parquet

    columns = list(zip(*rows, strict=True)) or [()] * len(header)
    arrays = [_arrow_array(cells) for cells in columns]
    parquet.write_table(pyarrow.table(arrays, names=list(header)), path)


def _arrow_array(cells: Sequence[Any]) -> Any:
    """Return a column in its own type if it has one, and otherwise as text."""
    import pyarrow

    if not any(isinstance(cell, dict) for cell in cells):  # a struct would give every row the others' keys
        with suppress(pyarrow.ArrowException, OverflowError):  # a sheet's column can mix numbers and text
            return pyarrow.array([json.loads(cell) if isinstance(cell, Numeral) else cell for cell in cells])
    return pyarrow.array([None if cell is None else as_text(cell) for cell in cells])


WRITERS: dict[str, Callable[[Path, Sequence[str], _Rows], None]] = {
    ".csv": _write_delimited,
    ".tsv": _write_delimited,
    ".xlsx": _write_workbook,
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
}
