"""Page views, clicks and click-through rates as spreadsheets write them."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from poet.catalog.sheet import require_values
from poet.catalog.table import Table
from poet.errors import PoetError
from poet.number_formats import FormattedNumber

_UNITS = {"": 1, "k": 10**3, "万": 10**4, "w": 10**4, "亿": 10**8}
IMPLAUSIBLE_CTR = Decimal("0.3")  # as a fraction, for most of a shop's rows
_FILLER = re.compile(r"[\s'’]")
_NUMBER = re.compile(r"(\d+(\.\d*)?|\.\d+)(e[+-]?\d{1,2})?")


def _compact(cell: Any) -> str:
    return _FILLER.sub("", unicodedata.normalize("NFKC", str(cell)).lower())


def _rate_text(cell: Any) -> str:
    """Of a workbook's number, the format counts only for its % sign, since what it shows is rounded."""
    if isinstance(cell, FormattedNumber) and "%" in cell.number_format:
        return f"{cell * 100 if cell.is_percentage else cell:.15g}%"
    return f"{cell:.15g}" if isinstance(cell, float) else _compact(cell)


def _decimal(text: str, column: str, cell: Any) -> Decimal:
    if not _NUMBER.fullmatch(text := text.replace(",", ".")):
        raise PoetError(f"{column} {cell!r} is not a number of zero or more")
    return Decimal(text)


def parse_count(cell: Any, column: str) -> Decimal:
    """120000, 120,000, 120.000, 120 000 or 12万. Counts are whole, so groups of three are thousands."""
    if isinstance(cell, str) and cell.isascii() and cell.isdigit():
        return Decimal(cell)
    if isinstance(cell, int | float | Decimal) and 0 <= cell < 10**18:  # a typed number has no grouping
        return Decimal(cell)
    require_values({column: cell}, [column])
    text = _compact(cell)
    unit = text[-1:] if text[-1:] in _UNITS else ""
    text = text.removesuffix(unit)
    grouped = re.fullmatch(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*([.,]\d{1,2})?", text)
    if grouped and not (unit and grouped[1] == "."):
        text = text.replace(grouped[1], "")
    return _decimal(text, column, cell) * _UNITS[unit]


def has_bare_ctr(table: Table) -> bool:
    return "ctr" in table.columns and "%" not in _compact(table.headers["ctr"])


def bare_ctr_scale(table: Table, unit: str, others: Sequence[Table] = ()) -> int:
    """What to divide a ctr written without % by. Other exports of the same kind help to tell."""
    if unit != "auto":
        return 100 if unit == "percent" else 1
    if not has_bare_ctr(table):
        return 100
    example, balance = dict[bool, str](), 0
    for number, row in (numbered for each in (table, *others) for numbered in each.rows):
        text = _rate_text(row.get("ctr")).replace(",", ".")
        if _NUMBER.fullmatch(text) and (value := Decimal(text)):
            example.setdefault(value > 1, f"{row['ctr']} in row {number}")
            balance += 1 if value > IMPLAUSIBLE_CTR else -1
    advice = "write % in the header or the cells, or set datasets.NAME.ctr_unit (--ctr-unit)"
    if len(example) == 2:
        raise PoetError(f"ctr could be a percentage ({example[True]}) or a fraction ({example[False]}); {advice}")
    if False in example and balance > 0:
        raise PoetError(f"ctr could be a percentage below 1 or a very high fraction ({example[False]}); {advice}")
    return 100 if True in example else 1


def clicks_of(row: dict[str, Any], pv: Decimal, scale: int, trust: str = "ctr") -> Decimal:
    """From the row's ctr or its clicks; `trust` says which, if it has both."""
    if "ctr" in row and (trust == "ctr" or "clicks" not in row):
        require_values(row, ["ctr"])
        text = _rate_text(row["ctr"])
        return pv * _decimal(text.removesuffix("%"), "ctr", row["ctr"]) / (100 if "%" in text else scale)
    if "clicks" in row:
        return parse_count(row["clicks"], "clicks")
    raise PoetError("ctr is empty")
