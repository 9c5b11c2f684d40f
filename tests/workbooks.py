"""Save the same workbook as .xlsx or as .xls."""

from typing import NamedTuple

import openpyxl
import xlwt
from openpyxl.utils.cell import column_index_from_string, range_boundaries


class Styled(NamedTuple):
    """A cell with a number format."""

    value: object
    number_format: str


class Page(NamedTuple):
    """One sheet. In its rows, None is an empty cell."""

    rows: list
    name: str = "Sheet"
    hidden: bool = False
    merges: tuple = ()  # ranges such as A2:A3
    hidden_rows: tuple = ()  # numbered from 1
    hidden_columns: str = ""  # their letters


def save_workbook(path, *pages):
    """Save the pages in the format that the path's suffix names, and return the path."""
    book = _xls(pages) if path.suffix == ".xls" else _xlsx(pages)
    book.save(path)
    return path


def _cells(page):
    """Yield the row, column, value and number format of each filled cell."""
    for row, cells in enumerate(page.rows):
        for column, cell in enumerate(cells):
            if isinstance(cell, Styled):
                yield row, column, cell.value, cell.number_format
            elif cell is not None:
                yield row, column, cell, None


def _xlsx(pages):
    book = openpyxl.Workbook()
    for page in pages:
        sheet = book.create_sheet(page.name)
        sheet.sheet_state = "hidden" if page.hidden else "visible"
        for row, column, value, number_format in _cells(page):
            cell = sheet.cell(row + 1, column + 1, value)
            cell.number_format = number_format or cell.number_format
        for merge in page.merges:
            sheet.merge_cells(merge)
        for number in page.hidden_rows:
            sheet.row_dimensions[number].hidden = True
        for letter in page.hidden_columns:
            sheet.column_dimensions[letter].hidden = True
    return book


def _xls(pages):
    book = xlwt.Workbook()
    for page in pages:
        sheet = book.add_sheet(page.name, cell_overwrite_ok=True)
        sheet.visibility = int(page.hidden)
        for left, top, right, bottom in map(range_boundaries, page.merges):
            sheet.merge(top - 1, bottom - 1, left - 1, right - 1)
        for row, column, value, number_format in _cells(page):
            if value == "#N/A":
                sheet.row(row).set_cell_error(column, "#N/A!")
            else:
                sheet.write(row, column, value, xlwt.easyxf(num_format_str=number_format))
        for number in page.hidden_rows:
            sheet.row(number - 1).hidden = True
        for letter in page.hidden_columns:
            sheet.col(column_index_from_string(letter) - 1).hidden = True
    return book
