"""The sheets, rows and cells that a reader makes of a table file, and the text that a number format shows."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import lru_cache
from typing import Any, Self

from poet.errors import PoetError

MAX_TITLE_ROWS = 20  # above a header
SPREADSHEET_DIGITS = 15  # the significant digits that a spreadsheet keeps
ROUNDED_FROM = 10.0**SPREADSHEET_DIGITS  # a spreadsheet rounds whole numbers from this size on
ERROR_VALUES = frozenset(
    ("#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!")
)
FORMULA_GUARD = re.compile(r"^'(?=[-+=@])")  # which a CSV file puts before text that starts like a formula

_ROWS_PER_SHEET = 2**21  # more than a sheet can have
# Quoted text, an escaped or padding character, a [bracketed] code, `General`, a date field, or any other character.
_FORMAT_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|y+|m+|d+|.', re.IGNORECASE)
_PLACEHOLDERS = ("0", "#")  # each stands for one digit
_SCIENTIFIC_NOTATION = re.compile(r"\d[.,]\d+E\+\d+")

Rows = Iterator[tuple[int, Sequence[Any]]]  # each with the number that a spreadsheet or an editor shows
SparseRow = dict[int, Any]  # by column, from 0; an empty cell is left out, so one far away costs nothing
RowReader = Callable[[], Rows]  # starts from the top on every call


@dataclass(frozen=True)
class Sheet:
    """A workbook's sheet, or a text file split by one separator."""

    rows: RowReader
    name: str = ""
    separator: str = ""
    hidden_rows: Collection[int] = ()
    hidden_columns: Collection[int] = ()
    merged: Collection[tuple[int, int]] = ()  # the row and column of each cell that repeats a merged cell above it


class SheetRow(int):
    """The number of a row in a table of several sheets.

    As an integer it is unique and sorts in the file's order. As text it names its sheet.
    """

    sheet: str

    @classmethod
    def of(cls, position: int, sheet: str, number: int) -> Self:
        """Return row `number` of the sheet that is at `position` among the table's sheets."""
        row = cls(position * _ROWS_PER_SHEET + number)
        row.sheet = sheet
        return row

    @property
    def number(self) -> int:
        """The row's number within its own sheet."""
        return self % _ROWS_PER_SHEET

    def __str__(self) -> str:
        return f"{self.number} of the sheet {self.sheet}"


class Numeral(str):
    """A JSON number with its digits kept, since an id may be longer than a float is exact."""


class ErrorValue(str):
    """What a workbook holds where a formula failed, such as #N/A."""


class UncomputedFormula(str):
    """A formula that was saved without its result."""


class Hyperlink(str):
    """The text that a workbook's cell shows, with the path or URL that it links to."""

    target: str

    @classmethod
    def of(cls, text: str, target: str) -> Self:
        cell = cls(text)
        cell.target = target
        return cell


class FormattedNumber(float):
    """A workbook's number with its number format, such as `000` or `0.0%`."""

    __slots__ = ("number_format",)
    number_format: str

    @property
    def is_percentage(self) -> bool:
        """Whether it is shown times 100, with a % sign."""
        return "%" in _format_tokens(self.number_format)

    def display_text(self) -> str:
        """Return the number as its format shows it, but with any digits that the format would round away."""
        if self >= 0 and self.is_integer() and not self.number_format.strip("0"):  # a fast path for most ids
            return f"{self:.0f}".zfill(len(self.number_format))

        tokens = _format_tokens(self.number_format)
        magnitude = Decimal(f"{abs(self):.{SPREADSHEET_DIGITS}g}")
        sign = "-" if self < 0 else ""
        if not _is_positional(tokens):
            return f"{sign}{magnitude:f}"
        if self.is_percentage:
            magnitude = magnitude.scaleb(2)

        whole, _, fraction = f"{magnitude:f}".partition(".")
        last_digit = max(i for i, token in enumerate(tokens) if token in _PLACEHOLDERS)
        point = tokens.index(".") if "." in tokens[:last_digit] else last_digit + 1
        fraction = fraction.ljust(tokens[point:].count("0"), "0")
        decimals = f".{fraction}" if fraction else ""
        suffix = "".join(map(_literal_text, tokens[last_digit + 1 :]))
        return f"{sign}{_fill_placeholders(tokens[:point], whole)}{decimals}{suffix}".strip()


class FormattedDate(date):
    """A workbook's date with its number format, such as `m-d`."""

    __slots__ = ("number_format",)
    number_format: str

    def display_text(self) -> str:
        """Return the date as its format shows it, or as YYYY-MM-DD if that has more than years, months and days."""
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
        tokens = _format_tokens(self.number_format)
        if any(token.isascii() and token.isalpha() and token.lower() not in fields for token in tokens):
            return self.isoformat()
        return "".join(fields.get(token.lower()) or _literal_text(token) for token in tokens).strip()


def link_target(cell: Any) -> Any:
    """Return what a cell means in a media column: a hyperlink's target, and any other cell as it is.

    A cell that lists several names keeps them, as a spreadsheet links only the first.
    """
    if isinstance(cell, Hyperlink) and "|" not in cell and cell.count("://") < 2:
        return cell.target
    return cell


def require_values(row: Mapping[str, Any], columns: Iterable[str]) -> None:
    """Raise PoetError if one of the columns holds an uncomputed formula or an error value.

    Error values are also found as plain text, which is how a CSV export has them.
    """
    for column in columns:
        cell = row.get(column)
        if isinstance(cell, str) and (cell in ERROR_VALUES or type(cell) is ErrorValue):
            raise PoetError(f"{column} is the spreadsheet error {cell}")
        if type(cell) is UncomputedFormula:
            raise PoetError(f"{column} is a formula that was never computed; save the file from a spreadsheet")


@lru_cache(256)
def _format_tokens(number_format: str) -> tuple[str, ...]:
    """Return the tokens of the format's first section, which is the one for positive numbers."""
    tokens = _FORMAT_TOKEN.findall(number_format)
    if ";" in tokens:
        tokens = tokens[: tokens.index(";")]
    return tuple("#" if token.lower() == "general" else token for token in tokens)


@lru_cache(256)
def _is_positional(tokens: tuple[str, ...]) -> bool:
    """Return whether a format shows plain digits: no exponent, fraction, condition or scale such as thousands."""
    code = "".join(token for token in tokens if len(token) == 1)
    has_digits = re.search("[0#]", code) is not None
    has_other_notation = re.search("[Ee][+-]|[?@]|,(?![0#])", code) is not None
    has_condition = any(token.startswith(("[<", "[>", "[=")) for token in tokens)
    moves_the_point = any(token in ("\\.", '"."', "!") for token in tokens)  # how Chinese sheets show 万
    return has_digits and not (has_other_notation or has_condition or moves_the_point)


def _fill_placeholders(tokens: tuple[str, ...], digits: str) -> str:
    """Put the digits in the placeholders from the right. The first placeholder takes all that are left."""
    digits = digits.zfill(tokens.count("0"))
    slots = [i for i, token in enumerate(tokens) if token in _PLACEHOLDERS]
    if not slots:
        return "".join(map(_literal_text, tokens)) + digits

    pieces = ["" if token in (*_PLACEHOLDERS, ",") else _literal_text(token) for token in tokens]
    if "," in tokens:  # groups of three digits
        pieces[slots[0]] = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", digits)
        return "".join(pieces)
    for slot in reversed(slots[1:]):
        pieces[slot] = digits[-1:]
        digits = digits[:-1]
    pieces[slots[0]] = digits
    return "".join(pieces)


def _literal_text(token: str) -> str:
    if token.startswith("[$"):  # a currency sign and a locale
        return token[2:-1].partition("-")[0]
    if token.startswith(("[", "_", "*")):  # a colour, or padding
        return ""
    return token.removeprefix("\\").strip('"')


def is_blank(cell: Any) -> bool:
    """Return whether a cell is None, NaN or only white space."""
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or cell != cell


def cell_text(cell: Any) -> str:
    """Return a cell as the text that its user sees, without white space around it."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, FormattedNumber | FormattedDate):
        return cell.display_text()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell)


def identifier(cell: Any) -> str:
    """Return a cell as an id. Raises PoetError if a spreadsheet has rounded it."""
    written = str(cell)
    is_too_long = isinstance(cell, float) and cell >= ROUNDED_FROM
    if is_too_long or ("E+" in written and _SCIENTIFIC_NOTATION.fullmatch(written)):
        raise PoetError(f"a spreadsheet rounded the id {cell}; format the column as text and export again")
    text = cell_text(cell)
    if text.startswith('="') and text.endswith('"'):  # how exports protect leading zeros
        return text[2:-1]
    return text
