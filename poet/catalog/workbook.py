"""A workbook's sheet as its user sees it, whichever format it was saved in."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, time
from itertools import islice
from typing import Any

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils.datetime import from_excel

from poet.catalog.sheet import MAX_TITLE_ROWS, Rows, Sheet
from poet.number_formats import FormattedDate, FormattedNumber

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
