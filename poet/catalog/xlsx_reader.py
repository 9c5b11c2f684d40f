"""Stream the sheets of an .xlsx workbook from its XML.

No library fits. calamine gives no number formats and allocates every cell up to the last one used. openpyxl is slow,
and its streaming mode gives no merged or hidden cells and takes an uncomputed formula for an empty cell.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser, parse
from zipfile import ZipFile

from openpyxl.formula.tokenizer import TokenizerError
from openpyxl.formula.translate import Translator, TranslatorError
from openpyxl.utils.cell import column_index_from_string, get_column_letter, range_boundaries
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_ISO8601

from poet.catalog.cell_media import LINK_FORMULA, MAX_FORMULA_LENGTH, LinkedRange
from poet.catalog.cells import ErrorValue, SparseRow, UncomputedFormula
from poet.catalog.workbook import FORMATS_BY_ID, MergedRange, SheetLayout, Worksheet, number_parser
from poet.catalog.xlsx_package import Package, attribute
from poet.catalog.xlsx_pictures import WorkbookPictures

_XML_CHUNK_BYTES = 2**12  # few elements at a time, so that they are freed before the garbage collector visits them
_XML_TRUE = ("1", "true")
_ESCAPED_CONTROL = re.compile("_x(00[0-9A-Fa-f]{2})_")


def xlsx_sheets(path: Path) -> Iterator[Worksheet]:
    """Yield the visible sheets of an .xlsx file."""
    with ZipFile(path) as archive:
        book = _XlsxBook(Package(archive, path.stat().st_size))
        for name, part in book.visible_sheets():
            layout = SheetLayout()
            yield Worksheet(name, book.rows(part, layout), layout)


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
        self.number_parsers = {str(style): number_parser(code, epoch) for style, code in enumerate(formats)}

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
        formats = FORMATS_BY_ID | {int(code.attrib["numFmtId"]): code.get("formatCode", "") for code in custom}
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
