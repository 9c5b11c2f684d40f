"""Read the sheets of an .xlsx or .xls workbook as their user sees them.

xlrd reads .xls. An .xlsx file is streamed from its XML here, because no library fits. calamine gives no number formats
and allocates every cell up to the last one used. openpyxl is slow, and its streaming mode gives no merged or hidden
cells and takes an uncomputed formula for an empty cell.
"""

import io
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, time
from functools import cache
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser, parse
from zipfile import ZipFile

import xlrd
from openpyxl.formula.tokenizer import TokenizerError
from openpyxl.formula.translate import Translator, TranslatorError
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils.cell import column_index_from_string, get_column_letter, range_boundaries
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, from_ISO8601

from poet.catalog.cell_media import (
    LINK_FORMULA,
    MAX_FORMULA_LENGTH,
    FloatingPicture,
    LinkedRange,
    add_hyperlinks,
    add_link_formulas,
    add_pictures,
    name_picture_columns,
)
from poet.catalog.cells import (
    MAX_TITLE_ROWS,
    ErrorValue,
    FormattedDate,
    FormattedNumber,
    Rows,
    Sheet,
    SparseRow,
    UncomputedFormula,
)
from poet.catalog.xlsx_package import Package, attribute
from poet.catalog.xlsx_pictures import WorkbookPictures

# What these show depends on the machine's region, which the file does not give.
_REGIONAL_DATES = dict.fromkeys((14, *range(27, 37), *range(50, 59)), "yyyy-mm-dd")
_REGIONAL_CURRENCIES = dict.fromkeys((5, 6, 42), "#,##0") | dict.fromkeys((7, 8, 44), "#,##0.00")
_FORMATS_BY_ID: dict[int, str] = BUILTIN_FORMATS | _REGIONAL_DATES | _REGIONAL_CURRENCIES

_XLS_VISIBLE = 0
_XML_CHUNK_BYTES = 2**12  # few elements at a time, so that they are freed before the garbage collector visits them
_XML_TRUE = ("1", "true")
_ESCAPED_CONTROL = re.compile("_x(00[0-9A-Fa-f]{2})_")

_NumberParser = Callable[[Any], Any]


class MergedRange(NamedTuple):
    """The first column of a merged cell, from 0, and its first and last row, from 1."""

    column: int
    top: int
    bottom: int


@dataclass
class SheetLayout:
    """What a sheet keeps beside its values."""

    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: list[range] = field(default_factory=list)
    merges: list[MergedRange] = field(default_factory=list)
    hyperlinks: list[LinkedRange] = field(default_factory=list)
    link_formulas: dict[tuple[int, int], str] = field(default_factory=dict)  # by row and column
    pictures: list[FloatingPicture] = field(default_factory=list)


@dataclass(frozen=True)
class Worksheet:
    """A sheet of either format, whose rows have not been read yet."""

    name: str
    rows: Iterator[tuple[int, SparseRow]]
    layout: SheetLayout  # complete once the rows have been read


def xlsx_sheets(path: Path) -> Iterator[Worksheet]:
    """Yield the visible sheets of an .xlsx file."""
    with ZipFile(path) as archive:
        book = _XlsxBook(Package(archive, path.stat().st_size))
        for name, part in book.visible_sheets():
            layout = SheetLayout()
            yield Worksheet(name, book.rows(part, layout), layout)


def xls_sheets(path: Path) -> Iterator[Worksheet]:
    """Yield the visible sheets of an .xls file."""
    book = xlrd.open_workbook(
        file_contents=path.read_bytes(),
        formatting_info=True,
        ragged_rows=True,
        ignore_workbook_corruption=True,  # a fault of some exporters that spreadsheets overlook too
        logfile=io.StringIO(),  # it would print its warnings among the results
    )
    formats = {key: code.format_str or "" for key, code in book.format_map.items()} | _FORMATS_BY_ID
    epoch = MAC_EPOCH if book.datemode else WINDOWS_EPOCH
    parsers = {style.xf_index: _number_parser(formats.get(style.format_key, ""), epoch) for style in book.xf_list}
    for sheet in book.sheets():
        if sheet.visibility == _XLS_VISIBLE:
            yield Worksheet(sheet.name, _xls_rows(sheet, parsers), _xls_layout(sheet))


def load_sheet(worksheet: Worksheet, is_heading: Callable[[Any], bool]) -> Sheet | None:
    """Read a sheet into memory, without its empty rows and columns.

    Return None, and read no further, if its first rows have no heading.
    """
    filled = ((number, cells) for number, cells in worksheet.rows if cells)
    rows = dict(islice(filled, MAX_TITLE_ROWS + 1))
    header_row = next((number for number, cells in rows.items() if any(map(is_heading, cells.values()))), None)
    if header_row is None:
        return None
    rows.update(filled)

    layout = worksheet.layout
    add_link_formulas(rows, layout.link_formulas)
    add_hyperlinks(rows, layout.hyperlinks)
    add_pictures(rows, _at_top_of_merges(layout.pictures, layout.merges), header_row)
    name_picture_columns(rows, header_row)
    merged = _fill_merged(rows, layout.merges)
    columns = sorted(set[int]().union(*rows.values()))
    positions = {column: position for position, column in enumerate(columns)}

    def dense_rows() -> Rows:
        return ((number, list(map(cells.get, columns))) for number, cells in rows.items())

    def is_hidden(column: int) -> bool:
        return any(column in span for span in layout.hidden_columns)

    return Sheet(
        dense_rows,
        worksheet.name,
        hidden_rows=layout.hidden_rows,
        hidden_columns={positions[column] for column in columns if is_hidden(column)},
        merged={(number, positions[column]) for number, column in merged},
    )


def _at_top_of_merges(pictures: list[FloatingPicture], merges: list[MergedRange]) -> list[FloatingPicture]:
    """Move each picture within a merged cell to its first row, which holds the value."""
    by_column = defaultdict(list)
    for merge in sorted(merges):
        by_column[merge.column].append(merge)

    def top_row(picture: FloatingPicture) -> int:
        own = by_column[picture.column]
        above = bisect_right(own, picture.row, key=lambda merge: merge.top)
        return own[above - 1].top if above and picture.row <= own[above - 1].bottom else picture.row

    return [picture._replace(row=top_row(picture)) for picture in pictures]


def _fill_merged(rows: dict[int, SparseRow], merges: list[MergedRange]) -> list[tuple[int, int]]:
    """Copy a merged cell's value to each row that it spans. Return the row and column of each copy.

    It is not copied to each column, because a banner across the sheet is no product.
    """
    numbers = sorted(rows)
    copies = []
    for column, top, bottom in merges:
        if column in rows.get(top, ()):
            for number in numbers[bisect_right(numbers, top) : bisect_right(numbers, bottom)]:
                rows[number][column] = rows[top][column]
                copies.append((number, column))
    return copies


def _number_parser(number_format: str, epoch: datetime) -> _NumberParser:
    """Return the function that turns a stored number into a cell of this format."""
    if number_format.lower() in ("", "general", "@"):
        return float
    is_duration = is_timedelta_format(number_format)

    def parse_number(stored: Any) -> FormattedNumber:
        cell = FormattedNumber(stored)
        cell.number_format = number_format
        return cell

    def parse_date(stored: Any) -> Any:
        try:
            moment = from_excel(float(stored), epoch, timedelta=is_duration)
        except (OverflowError, ValueError):
            return float(stored)
        is_whole_day = isinstance(moment, datetime) and moment.time() == time()
        if not is_whole_day:
            return moment
        cell = FormattedDate(moment.year, moment.month, moment.day)
        cell.number_format = number_format
        return cell

    return parse_date if is_date_format(number_format) else parse_number


def _xls_layout(sheet: Any) -> SheetLayout:
    return SheetLayout(
        hidden_rows={row + 1 for row, info in sheet.rowinfo_map.items() if info.hidden},
        hidden_columns=[range(column, column + 1) for column, info in sheet.colinfo_map.items() if info.hidden],
        merges=[MergedRange(left, top + 1, bottom) for top, bottom, left, _ in sheet.merged_cells],
        hyperlinks=[_xls_hyperlink(link) for link in sheet.hyperlink_list if link.url_or_path],
    )


def _xls_hyperlink(link: Any) -> LinkedRange:
    target = link.url_or_path
    if isinstance(target, bytes):  # a path that has no Unicode spelling beside it
        target = target.decode("cp1252", "replace")
    return LinkedRange(range(link.frowx + 1, link.lrowx + 2), range(link.fcolx, link.lcolx + 1), target)


def _xls_rows(sheet: Any, parsers: dict[int, _NumberParser]) -> Iterator[tuple[int, SparseRow]]:
    for number, row in enumerate(sheet.get_rows(), 1):
        yield number, {column: _xls_value(cell, parsers) for column, cell in enumerate(row) if cell.value != ""}


def _xls_value(cell: Any, parsers: dict[int, _NumberParser]) -> Any:
    if cell.ctype in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
        return parsers.get(cell.xf_index, float)(cell.value)
    if cell.ctype == xlrd.XL_CELL_ERROR:
        return ErrorValue(xlrd.error_text_from_code[cell.value])
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        return bool(cell.value)
    return cell.value


class _XmlStream:
    """An XML document that is too large to hold.

    `iterparse` would take a step in Python for every element, which is slow.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        builder = TreeBuilder()
        self.top = builder.start("top", {})  # holds the root, which is then in reach while it grows
        self.parser = XMLParser(target=builder)

    def take_children(self, path: str) -> Iterator[Element]:
        """Parse to the end, and take each child of the element at `path` out of the tree once it is whole."""
        while chunk := self.file.read(_XML_CHUNK_BYTES):
            self.parser.feed(chunk)
            parent = self.top.find(path)
            if parent is not None:
                yield from parent[:-1]  # the last child may still be growing
                del parent[:-1]
        self.parser.close()
        yield from self.top.iterfind(f"{path}/*")


class _LinkFormulas:
    """Collects a sheet's HYPERLINK and IMAGE formulas in `found`. One that was filled down is stored only once."""

    def __init__(self, found: dict[tuple[int, int], str]) -> None:
        self.found = found
        self.shared: dict[str | None, Translator] = {}

    def add(self, formula: Element, number: int, column: int) -> None:
        text = formula.text or ""
        group = formula.get("si")
        with suppress(TokenizerError, TranslatorError):
            if LINK_FORMULA.match(text) and len(text) <= MAX_FORMULA_LENGTH:
                self.found[number, column] = text
                if group:
                    self.shared[group] = Translator(f"={text}", f"{get_column_letter(column + 1)}{number}")
            elif group in self.shared and not text:
                moved = self.shared[group].translate_formula(f"{get_column_letter(column + 1)}{number}")
                self.found[number, column] = moved.removeprefix("=")


class _XlsxBook:
    """An open .xlsx package, with the strings, styles and pictures that its sheets share."""

    def __init__(self, package: Package) -> None:
        self.package = package
        main_part = package.relationships("")["officeDocument"]
        self.parts = package.relationships(main_part)
        self.pictures = WorkbookPictures(package, main_part)
        self.root = parse(package.open(main_part)).getroot()
        self.namespace = self.root.tag.removesuffix("workbook")
        self.awaits_computing = self._is_set("calcPr", "fullCalcOnLoad")
        self.strings = self._shared_strings()
        epoch = MAC_EPOCH if self._is_set("workbookPr", "date1904") else WINDOWS_EPOCH
        formats = self._number_formats()
        self.number_parsers = {str(style): _number_parser(code, epoch) for style, code in enumerate(formats)}

    def visible_sheets(self) -> Iterator[tuple[str, str]]:
        """Yield the name and the part of each visible sheet."""
        for sheet in self.root.iterfind("{*}sheets/{*}sheet"):
            if sheet.get("state", "visible") == "visible":
                yield sheet.attrib["name"], self.parts[attribute(sheet, "id")]

    def rows(self, part: str, layout: SheetLayout) -> Iterator[tuple[int, SparseRow]]:
        """Yield a sheet's numbered rows, and fill in its layout on the way."""
        document = _XmlStream(self.package.open(part))
        targets = self.package.relationships(part)
        formulas = _LinkFormulas(layout.link_formulas)
        row_points = {}
        number = 0
        for row in document.take_children("*/{*}sheetData"):
            number = int(row.get("r", number + 1))
            if row.get("hidden") in _XML_TRUE:
                layout.hidden_rows.add(number)
            if "drawing" in targets and "ht" in row.attrib:
                row_points[number] = float(row.attrib["ht"])
            yield number, self._row_cells(row, number, formulas)

        for columns in document.top.iterfind("*/{*}cols/{*}col"):
            if columns.get("hidden") in _XML_TRUE:
                layout.hidden_columns.append(range(int(columns.attrib["min"]) - 1, int(columns.attrib["max"])))
        for merge in document.top.iterfind("*/{*}mergeCells/{*}mergeCell"):
            left, top, _, bottom = range_boundaries(merge.attrib["ref"])
            if left and top:
                layout.merges.append(MergedRange(left - 1, top, bottom))
        for link in document.top.iterfind("*/{*}hyperlinks/{*}hyperlink"):
            left, top, right, bottom = range_boundaries(link.attrib["ref"])
            if left and top and (target := targets.get(attribute(link, "id"))):
                layout.hyperlinks.append(LinkedRange(range(top, bottom + 1), range(left - 1, right), target))
        if "drawing" in targets:
            layout.pictures += self.pictures.floating(targets["drawing"], document.top[0], row_points)

    def _row_cells(self, row: Element, number: int, formulas: _LinkFormulas) -> SparseRow:
        """Return a row's values. Shared strings and numbers are most cells, so they are read without another call."""
        value_tag = self.namespace + "v"
        cells = {}
        column = -1
        for cell in row:
            reference = cell.get("r")
            column = _column_index(reference.rstrip("0123456789")) if reference else column + 1
            kind = cell.get("t", "n")
            text = cell.findtext(value_tag)
            if kind == "s" and text:
                value = self.strings[int(text)]
            elif kind == "n" and text and text != "0":  # a zero may stand for an uncomputed formula
                value = self.number_parsers.get(cell.get("s", "0"), float)(text)
            else:
                value = self._other_value(cell, kind, text)
                if (formula := cell.find(self.namespace + "f")) is not None:
                    formulas.add(formula, number, column)
            if value != "":
                cells[column] = value
        return cells

    def _other_value(self, cell: Element, kind: str, text: str | None) -> Any:
        """Return the value of any other cell, or "". `kind` is its `t` attribute and `text` its stored value."""
        if kind == "inlineStr":
            return "".join(map(self._string_text, cell.findall(self.namespace + "is")))
        formula = cell.findtext(self.namespace + "f")
        if (formula or kind != "n") and (picture := self.pictures.in_cell(cell, formula or text or "")):
            return picture
        if formula is not None:
            is_missing = text is None or (not text and kind != "str")
            is_placeholder = text == "0" and self.awaits_computing  # as XlsxWriter saves every formula
            if is_missing or is_placeholder:
                return UncomputedFormula(f"={formula}")
        if not text:
            return ""
        if kind == "n":
            return self.number_parsers.get(cell.get("s", "0"), float)(text)
        if kind == "b":
            return text in _XML_TRUE
        if kind == "d":
            return from_ISO8601(text)
        if kind == "e":
            return ErrorValue(text)
        return _unescape(text)

    def _string_text(self, string: Element) -> str:
        """Return plain or rich text as one string, without its phonetic guide."""
        text_tag = self.namespace + "t"
        text = string.findtext(text_tag, "")
        for run in string.findall(self.namespace + "r"):
            text += run.findtext(text_tag, "")
        return _unescape(text)

    def _shared_strings(self) -> list[str]:
        if not self.package.member(self.parts.get("sharedStrings")):
            return []
        document = _XmlStream(self.package.open(self.parts["sharedStrings"]))
        return list(map(self._string_text, document.take_children("*")))

    def _number_formats(self) -> list[str]:
        """Return the number format of each cell style."""
        styles = self.package.parse(self.parts.get("styles"))
        custom = styles.iterfind("{*}numFmts/{*}numFmt")
        formats = _FORMATS_BY_ID | {int(code.attrib["numFmtId"]): code.get("formatCode", "") for code in custom}
        return [formats.get(int(style.get("numFmtId", 0)), "") for style in styles.iterfind("{*}cellXfs/{*}xf")]

    def _is_set(self, tag: str, name: str) -> bool:
        return any(element.get(name) in _XML_TRUE for element in self.root.iterfind(self.namespace + tag))


@cache
def _column_index(letters: str) -> int:
    return column_index_from_string(letters) - 1


def _unescape(text: str) -> str:
    if "_x" not in text:
        return text
    return _ESCAPED_CONTROL.sub(lambda escape: chr(int(escape[1], 16)), text)
