"""Page views and click-through rates as spreadsheets write them, and the filter on both."""

import re
import unicodedata
from decimal import Decimal
from typing import Any, Self

from poet.catalog.table import Table
from poet.errors import PoetError
from poet.settings import Filter

_UNITS = {"": 1, "k": 10**3, "万": 10**4, "w": 10**4, "亿": 10**8}
_NUMBER = re.compile(r"(\d+(\.\d*)?|\.\d+)(e[+-]?\d{1,2})?")


def _compact(cell: Any) -> str:
    return re.sub(r"[\s'’]", "", unicodedata.normalize("NFKC", str(cell)).lower())


def _decimal(text: str, column: str, cell: Any) -> Decimal:
    if not _NUMBER.fullmatch(text := text.replace(",", ".")):
        raise PoetError(f"{column} {cell!r} is not a number of zero or more")
    return Decimal(text)


def parse_count(cell: Any, column: str) -> Decimal:
    """120000, 120,000, 120.000, 120 000 or 12万. Counts are whole, so groups of three are thousands."""
    text = _compact(cell)
    unit = text[-1:] if text[-1:] in _UNITS else ""
    text = text.removesuffix(unit)
    grouped = re.fullmatch(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*([.,]\d{1,2})?", text)
    if grouped and not (unit and grouped[1] == "."):
        text = text.replace(grouped[1], "")
    return _decimal(text, column, cell) * _UNITS[unit]


def _bare_ctr_scale(table: Table, unit: str) -> int:
    """What to divide a ctr written without % by."""
    if unit != "auto":
        return 100 if unit == "percent" else 1
    if "%" in _compact(table.headers.get("ctr", "")):
        return 100
    example: dict[bool, str] = {}
    for number, row in table.rows:
        text = _compact(row.get("ctr")).replace(",", ".")
        if _NUMBER.fullmatch(text) and (value := Decimal(text)):
            example.setdefault(value > 1, f"{row['ctr']} in row {number}")
    if len(example) == 2:
        raise PoetError(
            f"ctr could be a percentage ({example[True]}) or a fraction ({example[False]}); "
            "write % in the header or the cells, or set datasets.NAME.ctr_unit"
        )
    return 100 if True in example else 1


def has_traffic(table: Table) -> bool:
    return bool({"pv", "ctr", "clicks"} & table.headers.keys())


class TrafficFilter:
    """Decimal arithmetic, so that exactly 5% is never above 5%."""

    def __init__(self, table: Table, settings: Filter, ctr_unit: str) -> None:
        if "pv" not in table.headers or not {"ctr", "clicks"} & table.headers.keys():
            raise PoetError(
                "the catalogue needs the column `pv` and one of `ctr` and `clicks` to be filtered; "
                "to use every row, set filter.enabled to false in params.yaml (--no-filter)"
            )
        self.min_pv, self.min_ctr = settings.min_pv, Decimal(str(settings.min_ctr))
        self.scale = _bare_ctr_scale(table, ctr_unit)

    @classmethod
    def for_table(cls, table: Table, settings: Filter, ctr_unit: str) -> Self | None:
        return cls(table, settings, ctr_unit) if settings.enabled else None

    def objection(self, row: dict[str, Any]) -> tuple[str, str] | None:
        """The measure that falls short and a reason, or None if the row passes."""
        if "pv" not in row:
            raise PoetError("pv is empty")
        pv = parse_count(row["pv"], "pv")
        if pv <= self.min_pv:
            return "pv", f"pv {pv:,.0f} is not above {self.min_pv:,}"
        ctr = self._ctr(row, pv)
        if ctr > 1:
            raise PoetError(f"ctr {float(ctr) * 100:g}% is more than 100%")
        if ctr <= self.min_ctr:
            return "ctr", f"ctr {float(ctr) * 100:g}% is not above {float(self.min_ctr) * 100:g}%"
        return None

    def _ctr(self, row: dict[str, Any], pv: Decimal) -> Decimal:
        if "ctr" in row:
            text = _compact(row["ctr"])
            return _decimal(text.removesuffix("%"), "ctr", row["ctr"]) / (100 if "%" in text else self.scale)
        if "clicks" in row:
            return parse_count(row["clicks"], "clicks") / pv
        raise PoetError("ctr is empty")
