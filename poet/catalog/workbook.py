"""Reads an .xlsx or .xls workbook's sheets as their user sees them."""

import io
import posixpath
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, time
from functools import cache
from itertools import islice
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser, parse
from zipfile import ZipFile

import xlrd
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils.cell import column_index_from_string, range_boundaries
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, from_ISO8601

from poet.catalog.cells import MAX_TITLE_ROWS, ErrorValue, FormattedDate, FormattedNumber, Rows, Sheet, Uncomputed

# A workbook's sheet as its user sees it, whichever format it was saved in.

# What these show depends on the machine's region, which the file does not give.
_REGIONAL_DATES = dict.fromkeys((14, *range(27, 37), *range(50, 59)), "yyyy-mm-dd")
_REGIONAL_CURRENCIES = dict.fromkeys((5, 6, 42), "#,##0") | dict.fromkeys((7, 8, 44), "#,##0.00")
BUILT_IN_FORMATS: dict[int, str] = BUILTIN_FORMATS | _REGIONAL_DATES | _REGIONAL_CURRENCIES

Cells = dict[int, Any]  # by column, from 0; an empty cell is left out, so one far away costs nothing
NumberReader = Callable[[Any], Any]


@dataclass
class Layout:
    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: list[range] = field(default_factory=list)
    merges: list[tuple[int, int, int]] = field(default_factory=list)  # the first column, first row and last row


@dataclass(frozen=True)
class Worksheet:
    name: str
    rows: Iterator[tuple[int, Cells]]
    layout: Layout  # complete once the rows have been read


def number_reader(number_format: str, epoch: datetime) -> NumberReader:
    """Gives the function that turns a stored number into a cell of this format."""

    def number(stored: Any) -> FormattedNumber:
        cell = FormattedNumber(stored)
        cell.number_format = number_format
        return cell

    def moment(stored: Any) -> Any:
        try:
            found = from_excel(float(stored), epoch, timedelta=is_duration)
        except (OverflowError, ValueError):
            return float(stored)
        if not isinstance(found, datetime) or found.time() != time():
            return found
        cell = FormattedDate(found.year, found.month, found.day)
        cell.number_format = number_format
        return cell

    if number_format.lower() in ("", "general", "@"):
        return float
    is_duration = is_timedelta_format(number_format)
    return moment if is_date_format(number_format) else number


def load_sheet(worksheet: Worksheet, is_heading: Callable[[Any], bool]) -> Sheet | None:
    """Without its empty rows and columns. Gives None, and reads no further, if its first rows have no heading."""
    filled = ((number, cells) for number, cells in worksheet.rows if cells)
    rows = dict(islice(filled, MAX_TITLE_ROWS + 1))
    if not any(is_heading(cell) for cells in rows.values() for cell in cells.values()):
        return None
    rows.update(filled)
    layout = worksheet.layout
    merged = _fill_merged(rows, layout.merges)
    columns = sorted(set[int]().union(*rows.values()))
    places = {column: place for place, column in enumerate(columns)}

    def reading() -> Rows:
        return ((number, list(map(cells.get, columns))) for number, cells in rows.items())

    return Sheet(
        reading,
        worksheet.name,
        hidden_rows=layout.hidden_rows,
        hidden_columns={places[i] for i in columns if any(i in span for span in layout.hidden_columns)},
        merged={(number, places[column]) for number, column in merged},
    )


def _fill_merged(rows: dict[int, Cells], merges: list[tuple[int, int, int]]) -> list[tuple[int, int]]:
    """Gives a merged cell's value to each row that it spans, but not to each column: a banner is no product."""
    numbers = sorted(rows)
    filled = []
    for column, top, bottom in merges:
        if column in rows.get(top, ()):
            for number in numbers[bisect_right(numbers, top) : bisect_right(numbers, bottom)]:
                rows[number][column] = rows[top][column]
                filled.append((number, column))
    return filled


# The cells of an .xls file.


def xls_sheets(path: Path) -> Iterator[Worksheet]:
    book = xlrd.open_workbook(
        file_contents=path.read_bytes(),
        formatting_info=True,
        ragged_rows=True,
        ignore_workbook_corruption=True,  # a fault of some exporters that spreadsheets overlook too
        logfile=io.StringIO(),  # it would print its warnings among the results
    )
    codes = {key: code.format_str or "" for key, code in book.format_map.items()} | BUILT_IN_FORMATS
    epoch = MAC_EPOCH if book.datemode else WINDOWS_EPOCH
    styles = {style.xf_index: number_reader(codes.get(style.format_key, ""), epoch) for style in book.xf_list}
    for sheet in book.sheets():
        if sheet.visibility == 0:
            layout = Layout(
                hidden_rows={row + 1 for row, info in sheet.rowinfo_map.items() if info.hidden},
                hidden_columns=[range(i, i + 1) for i, info in sheet.colinfo_map.items() if info.hidden],
                merges=[(left, top + 1, bottom) for top, bottom, left, _ in sheet.merged_cells],
            )
            yield Worksheet(sheet.name, _rows(sheet, styles), layout)


def _rows(sheet: Any, styles: dict[int, NumberReader]) -> Iterator[tuple[int, Cells]]:
    for number, row in enumerate(sheet.get_rows(), 1):
        yield number, {column: _value(cell, styles) for column, cell in enumerate(row) if cell.value != ""}


def _value(cell: Any, styles: dict[int, NumberReader]) -> Any:
    if cell.ctype in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
        return styles.get(cell.xf_index, float)(cell.value)
    if cell.ctype == xlrd.XL_CELL_ERROR:
        return ErrorValue(xlrd.error_text_from_code[cell.value])
    return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value


# The cells of an .xlsx file, streamed from its XML.
#
# calamine gives no number formats and allocates every cell up to the last one used. openpyxl is slow, and its
# streaming mode gives no merged or hidden cells and takes an uncomputed formula for an empty cell.

_CHUNK = 2**12  # few elements at a time, so that they are freed before the garbage collector visits them
_TRUE = ("1", "true")
_ESCAPE = re.compile("_x(00[0-9A-Fa-f]{2})_")  # of a control character


def xlsx_sheets(path: Path) -> Iterator[Worksheet]:
    with ZipFile(path) as archive:
        book = _Workbook(archive)
        for name, part in book.visible_parts():
            layout = Layout()
            yield Worksheet(name, book.rows(part, layout), layout)


class _Document:
    """XML too large to hold. `iterparse` would take a step in Python for every element, which is slow."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        builder = TreeBuilder()
        self.top = builder.start("top", {})  # holds the root, which is then in reach while it grows
        self.parser = XMLParser(target=builder)

    def take_children(self, path: str) -> Iterator[Element]:
        """Parses to the end, and takes each child of the element at `path` out of the tree once it is whole."""
        while chunk := self.file.read(_CHUNK):
            self.parser.feed(chunk)
            if (parent := self.top.find(path)) is not None:
                yield from parent[:-1]
                del parent[:-1]
        self.parser.close()
        yield from self.top.iterfind(f"{path}/*")


class _Workbook:
    def __init__(self, archive: ZipFile) -> None:
        self.archive = archive
        self.names = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
        main = self._links("")["officeDocument"]
        self.links = self._links(main)
        self.root = parse(self._open(main)).getroot()
        self.namespace = self.root.tag.removesuffix("workbook")
        self.awaits_computing = self._is_set("calcPr", "fullCalcOnLoad")
        self.strings = self._shared_strings()
        epoch = MAC_EPOCH if self._is_set("workbookPr", "date1904") else WINDOWS_EPOCH
        self.styles = {str(style): number_reader(code, epoch) for style, code in enumerate(self._number_formats())}

    def visible_parts(self) -> Iterator[tuple[str, str]]:
        """Each sheet's name, and its file in the archive."""
        for sheet in self.root.iterfind("{*}sheets/{*}sheet"):
            link = {key.rpartition("}")[2]: value for key, value in sheet.items()}["id"]
            if sheet.get("state", "visible") == "visible":
                yield sheet.attrib["name"], self.links[link]

    def rows(self, part: str, layout: Layout) -> Iterator[tuple[int, Cells]]:
        """Fills the layout on the way."""
        document = _Document(self._open(part))
        number = 0
        for row in document.take_children("*/{*}sheetData"):
            number = int(row.get("r", number + 1))
            if row.get("hidden") in _TRUE:
                layout.hidden_rows.add(number)
            yield number, self._cells(row)
        for columns in document.top.iterfind("*/{*}cols/{*}col"):
            if columns.get("hidden") in _TRUE:
                layout.hidden_columns.append(range(int(columns.attrib["min"]) - 1, int(columns.attrib["max"])))
        for merge in document.top.iterfind("*/{*}mergeCells/{*}mergeCell"):
            left, top, _, bottom = range_boundaries(merge.attrib["ref"])
            if left and top:
                layout.merges.append((left - 1, top, bottom))

    def _cells(self, row: Element) -> Cells:
        value_tag = self.namespace + "v"
        cells = {}
        column = -1
        for cell in row:
            reference = cell.get("r")
            column = _column(reference.rstrip("0123456789")) if reference else column + 1
            kind = cell.get("t", "n")
            text = cell.findtext(value_tag)
            if kind == "s" and text:
                value = self.strings[int(text)]
            elif kind == "n" and text and text != "0":
                value = self.styles.get(cell.get("s", "0"), float)(text)
            else:
                value = self._other_value(cell, kind, text)
            if value != "":
                cells[column] = value
        return cells

    def _other_value(self, cell: Element, kind: str, text: str | None) -> Any:
        if kind == "inlineStr":
            return "".join(map(self._text, cell.findall(self.namespace + "is")))
        if (formula := cell.findtext(self.namespace + "f")) is not None:
            is_missing = text is None or (not text and kind != "str")
            is_placeholder = text == "0" and self.awaits_computing  # as XlsxWriter saves every formula
            if is_missing or is_placeholder:
                return Uncomputed(f"={formula}")
        if not text:
            return ""
        if kind == "n":
            return self.styles.get(cell.get("s", "0"), float)(text)
        if kind == "b":
            return text in _TRUE
        if kind == "d":
            return from_ISO8601(text)
        return ErrorValue(text) if kind == "e" else _unescaped(text)

    def _text(self, string: Element) -> str:
        """Of plain or rich text, without its phonetic guide."""
        text_tag = self.namespace + "t"
        text = string.findtext(text_tag, "")
        for run in string.findall(self.namespace + "r"):
            text += run.findtext(text_tag, "")
        return _unescaped(text)

    def _shared_strings(self) -> list[str]:
        if not self._has("sharedStrings"):
            return []
        return list(map(self._text, _Document(self._open(self.links["sharedStrings"])).take_children("*")))

    def _number_formats(self) -> list[str]:
        """Of each cell style."""
        if not self._has("styles"):
            return []
        styles = parse(self._open(self.links["styles"]))
        own = styles.iterfind("{*}numFmts/{*}numFmt")
        codes = BUILT_IN_FORMATS | {int(code.attrib["numFmtId"]): code.get("formatCode", "") for code in own}
        return [codes.get(int(style.get("numFmtId", 0)), "") for style in styles.iterfind("{*}cellXfs/{*}xf")]

    def _links(self, part: str) -> dict[str, str]:
        """The files that a part refers to, both by the link's id and by its type."""
        folder, name = posixpath.split(part)
        links = {}
        for link in parse(self._open(posixpath.join(folder, "_rels", f"{name}.rels"))).getroot():
            target = posixpath.normpath(posixpath.join(folder, link.attrib["Target"])).lstrip("/")
            links[link.attrib["Id"]] = links[posixpath.basename(link.attrib["Type"])] = target
        return links

    def _is_set(self, tag: str, attribute: str) -> bool:
        return any(element.get(attribute) in _TRUE for element in self.root.iterfind(self.namespace + tag))

    def _has(self, link: str) -> bool:
        return self.links.get(link, "").lower() in self.names

    def _open(self, part: str) -> IO[bytes]:
        return self.archive.open(self.names[part.lower()])


@cache
def _column(letters: str) -> int:
    return column_index_from_string(letters) - 1


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text) if "_x" in text else text
