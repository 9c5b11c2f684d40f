"""The cells of an .xlsx file, streamed from its XML.

calamine gives no number formats and allocates every cell up to the last one used. openpyxl is slow, and its
streaming mode gives no merged or hidden cells and takes an uncomputed formula for an empty cell.
"""

import posixpath
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser, parse
from zipfile import ZipFile

from openpyxl.utils.cell import column_index_from_string, range_boundaries
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_ISO8601

from poet.catalog.sheet import ErrorValue, Uncomputed
from poet.catalog.workbook import BUILT_IN_FORMATS, Cells, Layout, Worksheet, number_reader

_CHUNK = 2**12  # few elements at a time, so that they are freed before the garbage collector visits them
_TRUE = ("1", "true")
_ESCAPE = re.compile("_x(00[0-9A-Fa-f]{2})_")  # of a control character


def visible_sheets(path: Path) -> Iterator[Worksheet]:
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
