"""A sheet's rows and cells, with a workbook's number formats."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import lru_cache
from typing import Any, Self

from poet.errors import PoetError

# What a reader makes of a table file: numbered rows of cells, with a workbook's layout.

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


# A workbook's numbers and dates with their number formats, and the text that a format shows.

_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|y+|m+|d+|.', re.IGNORECASE)
_DIGITS = ("0", "#")


class FormattedNumber(float):
    __slots__ = ("number_format",)
    number_format: str

    @property
    def is_percentage(self) -> bool:
        """Whether it is shown times 100, with a % sign."""
        return "%" in _tokens(self.number_format)

    def shown(self) -> str:
        """As its format shows it, but with any digits that the format would round away."""
        if self >= 0 and self.is_integer() and not self.number_format.strip("0"):  # most ids, and the quickest
            return f"{self:.0f}".zfill(len(self.number_format))
        tokens = _tokens(self.number_format)
        number = Decimal(f"{abs(self):.15g}")  # a spreadsheet's precision
        sign = "-" if self < 0 else ""
        if not _is_positional(tokens):
            return f"{sign}{number:f}"
        if self.is_percentage:
            number = number.scaleb(2)
        whole, _, fraction = f"{number:f}".partition(".")
        last_digit = max(i for i, token in enumerate(tokens) if token in _DIGITS)
        point = tokens.index(".") if "." in tokens[:last_digit] else last_digit + 1
        fraction = fraction.ljust(tokens[point:].count("0"), "0")
        decimals = f".{fraction}" if fraction else ""
        suffix = "".join(map(_literal, tokens[last_digit + 1 :]))
        return f"{sign}{_fill_digits(tokens[:point], whole)}{decimals}{suffix}".strip()


class FormattedDate(date):
    __slots__ = ("number_format",)
    number_format: str

    def shown(self) -> str:
        """As its format shows it if that has only years, months and days, and otherwise as YYYY-MM-DD."""
        fields = {
            "yyyy": f"{self:%Y}",
            "yy": f"{self:%y}",
            "mmmm": f"{self:%B}",
            "mmm": f"{self:%b}",
            "mm": f"{self:%m}",
            "m": str(self.month),
            "dd": f"{self:%d}",
            "d": str(self.day),
        }
        tokens = _tokens(self.number_format)
        if any(token.isascii() and token.isalpha() and token.lower() not in fields for token in tokens):
            return self.isoformat()
        return "".join(fields.get(token.lower()) or _literal(token) for token in tokens).strip()


@lru_cache(256)
def _tokens(number_format: str) -> tuple[str, ...]:
    """Of the format's first section, which is that for positive numbers."""
    tokens = _TOKEN.findall(number_format)
    if ";" in tokens:
        tokens = tokens[: tokens.index(";")]
    return tuple("#" if token.lower() == "general" else token for token in tokens)


@lru_cache(256)
def _is_positional(tokens: tuple[str, ...]) -> bool:
    """False for a format with an exponent, a fraction, a condition or a scale such as thousands."""
    code = "".join(token for token in tokens if len(token) == 1)
    has_condition = any(token.startswith(("[<", "[>", "[=")) for token in tokens)
    moves_the_point = bool({"\\.", '"."', "!"} & set(tokens))  # how Chinese sheets show 万
    is_decimal = re.search("[0#]", code) and not re.search("[Ee][+-]|[?@]|,(?![0#])", code)
    return bool(is_decimal) and not has_condition and not moves_the_point


def _fill_digits(tokens: tuple[str, ...], digits: str) -> str:
    """Puts the digits in the placeholders from the right. The first placeholder takes all that are left."""
    digits = digits.zfill(tokens.count("0"))
    places = [i for i, token in enumerate(tokens) if token in _DIGITS]
    if not places:
        return "".join(map(_literal, tokens)) + digits
    shown = ["" if token in (*_DIGITS, ",") else _literal(token) for token in tokens]
    if "," in tokens:
        shown[places[0]] = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", digits)
        return "".join(shown)
    for place in reversed(places[1:]):
        shown[place] = digits[-1:]
        digits = digits[:-1]
    shown[places[0]] = digits
    return "".join(shown)


def _literal(token: str) -> str:
    if token.startswith("[$"):  # a currency sign and a locale
        return token[2:-1].partition("-")[0]
    if token.startswith(("[", "_", "*")):  # a colour, or padding
        return ""
    return token.removeprefix("\\").strip('"')
