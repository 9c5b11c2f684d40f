"""Read the sheets of an .xls workbook, through xlrd."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xlrd
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

from poet.catalog.cell_media import LinkedRange
from poet.catalog.cells import ErrorValue, SparseRow
from poet.catalog.workbook import FORMATS_BY_ID, MergedRange, NumberParser, SheetLayout, Worksheet, number_parser

_XLS_VISIBLE = 0


def xls_sheets(path: Path) -> Iterator[Worksheet]:
    """Yield the visible sheets of an .xls file."""
    book = xlrd.open_workbook(
        file_contents=path.read_bytes(),
        formatting_info=True,
        ragged_rows=True,
        ignore_workbook_corruption=True,  # a fault of some exporters that spreadsheets overlook too
        logfile=io.StringIO(),  # it would print its warnings among the results
    )
    formats = {key: code.format_str or "" for key, code in book.format_map.items()} | FORMATS_BY_ID
    epoch = MAC_EPOCH if book.datemode else WINDOWS_EPOCH
    parsers = {style.xf_index: number_parser(formats.get(style.format_key, ""), epoch) for style in book.xf_list}
    for sheet in book.sheets():
        if sheet.visibility == _XLS_VISIBLE:
            yield Worksheet(sheet.name, _xls_rows(sheet, parsers), _xls_layout(sheet))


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


def _xls_rows(sheet: Any, parsers: dict[int, NumberParser]) -> Iterator[tuple[int, SparseRow]]:
    for number, row in enumerate(sheet.get_rows(), 1):
        yield number, {column: _xls_value(cell, parsers) for column, cell in enumerate(row) if cell.value != ""}


def _xls_value(cell: Any, parsers: dict[int, NumberParser]) -> Any:
    if cell.ctype in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
        return parsers.get(cell.xf_index, float)(cell.value)
    if cell.ctype == xlrd.XL_CELL_ERROR:
        return ErrorValue(xlrd.error_text_from_code[cell.value])
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        return bool(cell.value)
    return cell.value
