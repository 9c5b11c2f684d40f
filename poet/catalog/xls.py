"""The cells of an .xls file."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xlrd
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

from poet.catalog.sheet import ErrorValue
from poet.catalog.workbook import BUILT_IN_FORMATS, Cells, Layout, NumberReader, Worksheet, number_reader


def visible_sheets(path: Path) -> Iterator[Worksheet]:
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
