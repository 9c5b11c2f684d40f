"""What a reader makes of a table file: numbered rows of cells, with a workbook's layout."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from poet.errors import PoetError

MAX_TITLE_ROWS = 20
ERROR_VALUES = frozenset(
    ("#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!")
)
_ROWS_PER_SHEET = 2**21  # more than a sheet can have

Rows = Iterator[tuple[int, Sequence[Any]]]  # by the number that a spreadsheet or an editor shows
Reading = Callable[[], Rows]


@dataclass(frozen=True)
class Sheet:
    """A workbook's sheet, or a text file split by one separator."""

    rows: Reading
    name: str = ""
    separator: str = ""
    hidden_rows: Collection[int] = ()
    hidden_columns: Collection[int] = ()
    merged: Collection[tuple[int, int]] = ()  # the row and column of each cell that repeats a merged cell above it


class SheetRow(int):
    """A row among several sheets. As a number it is unique and in the file's order; as text it names its sheet."""

    sheet: str

    @classmethod
    def of(cls, position: int, sheet: str, number: int) -> Self:
        row = cls(position * _ROWS_PER_SHEET + number)
        row.sheet = sheet
        return row

    @property
    def number(self) -> int:
        return self % _ROWS_PER_SHEET

    def __str__(self) -> str:
        return f"{self.number} of the sheet {self.sheet}"


class ErrorValue(str):
    """What a workbook holds where a formula failed, such as #N/A."""


class Uncomputed(str):
    """A formula that was saved without its result."""


def require_values(row: Mapping[str, Any], columns: Iterable[str]) -> None:
    """Raises PoetError for an uncomputed formula or an error value, which a CSV export has as plain text."""
    for column in columns:
        cell = row.get(column)
        if isinstance(cell, str) and (cell in ERROR_VALUES or type(cell) is ErrorValue):
            raise PoetError(f"{column} is the spreadsheet error {cell}")
        if type(cell) is Uncomputed:
            raise PoetError(f"{column} is a formula that was never computed; save the file from a spreadsheet")
