"""A workbook's sheet as its user sees it, with merged cells, links, pictures and number formats, in either format."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, time
from itertools import islice
from typing import Any, NamedTuple

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils.datetime import from_excel

from poet.catalog.cell_media import (
    FloatingPicture,
    LinkedRange,
    add_hyperlinks,
    add_link_formulas,
    add_pictures,
    name_picture_columns,
)
from poet.catalog.cells import MAX_TITLE_ROWS, FormattedDate, FormattedNumber, Rows, Sheet, SparseRow

# What these show depends on the machine's region, which the file does not give.
_REGIONAL_DATES = dict.fromkeys((14, *range(27, 37), *range(50, 59)), "yyyy-mm-dd")
_REGIONAL_CURRENCIES = dict.fromkeys((5, 6, 42), "#,##0") | dict.fromkeys((7, 8, 44), "#,##0.00")
FORMATS_BY_ID: dict[int, str] = BUILTIN_FORMATS | _REGIONAL_DATES | _REGIONAL_CURRENCIES


NumberParser = Callable[[Any], Any]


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


def number_parser(number_format: str, epoch: datetime) -> NumberParser:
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
