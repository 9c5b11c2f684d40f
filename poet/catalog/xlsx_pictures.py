"""Find the pictures of an .xlsx workbook: Excel's and WPS's pictures in cells, and those that float over a sheet."""

import math
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from xml.etree.ElementTree import Element

from poet.catalog.cell_media import FloatingPicture
from poet.catalog.links import embedded_name
from poet.catalog.xlsx_package import Package, attribute

# A drawing measures in EMU. The defaults are those of Excel's usual font.
_EMU_PER_POINT = 12_700
_EMU_PER_CHARACTER = 7 * 9_525
_DEFAULT_ROW_POINTS = 15
_DEFAULT_COLUMN_CHARACTERS = 9.14

_WPS_FORMULA = re.compile(r'=?(?:_xlfn\.)?DISPIMG\("([^"]*)"')
_WPS_PART = "cellimages.xml"  # beside the workbook's main part
_PICTURE_KEY = "_rvRel:LocalImageIdentifier"


class WorkbookPictures:
    """Gives each picture as a link, without unpacking it. `main_part` is the workbook's own."""

    def __init__(self, package: Package, main_part: str) -> None:
        self.package = package
        self.folder = posixpath.dirname(main_part)
        self.parts = package.relationships(main_part)

    def in_cell(self, cell: Element, formula: str) -> str | None:
        """Return the picture that is a cell's value, if any."""
        if match := _WPS_FORMULA.match(formula):
            return self._wps_pictures.get(match[1])
        number = cell.get("vm")
        return self._rich_values.get(number) if number else None

    def floating(self, drawing: str, sheet: Element, row_points: Mapping[int, float]) -> Iterator[FloatingPicture]:
        """Yield the pictures of a sheet's drawing. `row_points` has the heights that its rows state, by number."""
        defaults = sheet.find("{*}sheetFormatPr")
        stated = {} if defaults is None else defaults.attrib
        columns = [column.attrib for column in sheet.iterfind("{*}cols/{*}col[@width]")]

        def height(index: int) -> float:
            points = row_points.get(index + 1, stated.get("defaultRowHeight", _DEFAULT_ROW_POINTS))
            return float(points) * _EMU_PER_POINT

        def width(index: int) -> float:
            own = (column["width"] for column in columns if int(column["min"]) <= index + 1 <= int(column["max"]))
            return float(next(own, stated.get("defaultColWidth", _DEFAULT_COLUMN_CHARACTERS))) * _EMU_PER_CHARACTER

        targets = self.package.relationships(drawing)
        for anchor in self.package.parse(drawing):
            if anchor.find("{*}from") is None:
                continue
            row = _holding_cell(anchor, "row", "cy", height) + 1
            column = _holding_cell(anchor, "col", "cx", width)
            indent = float(anchor.findtext("{*}from/{*}colOff", "0"))
            for picture in anchor.iterfind(".//{*}pic"):  # several, if they are grouped
                if link := self._link_of(picture, targets):
                    yield FloatingPicture(row, column, indent, link)

    @cached_property
    def _wps_pictures(self) -> dict[str, str | None]:
        """The pictures by the names that DISPIMG takes."""
        part = posixpath.join(self.folder, _WPS_PART)
        targets = self.package.relationships(part)
        return {
            properties.get("name", ""): self._link_of(picture, targets)
            for picture in self.package.parse(part).iterfind(".//{*}pic")
            for properties in picture.iterfind("{*}nvPicPr/{*}cNvPr")
        }

    @cached_property
    def _rich_values(self) -> dict[str, str | None]:
        """The pictures of "Place in Cell", by a cell's `vm`, which counts the blocks of value metadata from 1."""
        metadata = self.package.parse(self.parts.get("sheetMetadata"))
        kinds = [kind.get("name") for kind in metadata.iterfind("{*}metadataTypes/{*}metadataType")]
        rich_values = dict(enumerate(self._rich_value_pictures()))
        pointers = metadata.iterfind("{*}futureMetadata[@name='XLRICHVALUE']/{*}bk//{*}rvb")
        pictures = {index: rich_values.get(int(pointer.attrib["i"])) for index, pointer in enumerate(pointers)}

        by_number = {}
        for number, block in enumerate(metadata.iterfind("{*}valueMetadata/{*}bk"), 1):
            for record in block.iterfind("{*}rc"):
                if kinds[int(record.attrib["t"]) - 1] == "XLRICHVALUE":
                    by_number[str(number)] = pictures.get(int(record.attrib["v"]))
        return by_number

    def _rich_value_pictures(self) -> Iterator[str | None]:
        """Yield the picture of each rich value, or None for another kind, such as a stock or a place."""
        part = self.parts.get("richValueRel", "")
        targets = self.package.relationships(part)
        files = [targets.get(attribute(relationship, "id")) for relationship in self.package.parse(part)]
        structures = self.package.parse(self.parts.get("rdRichValueStructure"))
        for value in self.package.parse(self.parts.get("rdRichValue")).iterfind("{*}rv"):
            keys = [key.get("n") for key in structures[int(value.attrib["s"])]]
            fields = dict(zip(keys, value.iterfind("{*}v"), strict=False))
            yield self._link_to(files[int(fields[_PICTURE_KEY].text or 0)]) if _PICTURE_KEY in fields else None

    def _link_of(self, picture: Element, targets: Mapping[str, str]) -> str | None:
        blip = picture.find("{*}blipFill/{*}blip")
        return None if blip is None else self._link_to(targets.get(attribute(blip, "embed")))

    def _link_to(self, part: str | None) -> str | None:
        member = self.package.member(part)
        return embedded_name(member) if member else None


def _holding_cell(anchor: Element, axis: str, extent: str, size_of: Callable[[int], float]) -> int:
    """Return the row or column, from 0, in which a picture starts, or the next if it only reaches back into that."""
    start = int(anchor.findtext(f"{{*}}from/{{*}}{axis}", "0"))
    before = float(anchor.findtext(f"{{*}}from/{{*}}{axis}Off", "0"))
    within = size_of(start) - before

    if (size := anchor.find("{*}ext")) is not None:
        beyond = float(size.get(extent, 0)) - within
    else:
        borders_crossed = int(anchor.findtext(f"{{*}}to/{{*}}{axis}", "0")) - start
        if borders_crossed < 1:
            return start
        beyond = float(anchor.findtext(f"{{*}}to/{{*}}{axis}Off", "0")) if borders_crossed == 1 else math.inf
    return start + 1 if within < min(before, beyond) else start
