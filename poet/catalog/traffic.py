"""Read page views and click-through rates as people write them, and filter a catalogue's rows by them."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from itertools import chain
from typing import Any, Self

from poet.catalog.cells import SPREADSHEET_DIGITS, FormattedNumber, SheetRow, require_values
from poet.catalog.table import Row, Table
from poet.errors import PoetError
from poet.settings import Filter

APPROVED_COLUMN = "approved"  # of a correction from `poet review`, whose text has had no traffic yet
IMPLAUSIBLE_CTR = Decimal("0.3")  # as a fraction, for most of a shop's rows

TRAFFIC_COLUMNS = ("pv", "ctr", "clicks")
PERCENT_SCALE = 100
FRACTION_SCALE = 1

_MAX_TYPED_COUNT = 10**18
_UNITS = {"": 1, "k": 10**3, "万": 10**4, "w": 10**4, "亿": 10**8}
_SPACE_OR_APOSTROPHE = re.compile(r"[\s'’]")
_NUMBER = re.compile(r"(\d+(\.\d*)?|\.\d+)(e[+-]?\d{1,2})?")
_GROUPED_NUMBER = re.compile(r"[1-9]\d{0,2}(?P<mark>[.,])\d{3}((?P=mark)\d{3})*([.,]\d{1,2})?")


@dataclass
class TrafficTotals:
    """Each id's traffic, summed over the exports in a window of days."""

    by_id: dict[str, tuple[Decimal, Decimal]] = field(default_factory=dict)  # page views and clicks
    days: set[date] = field(default_factory=set)  # those that have a row
    window: tuple[date, date] | None = None  # its first and last day; None if the export has no dates
    has_clicks: bool = True

    def summary(self) -> str:
        """Return one line on how many ids and days were counted."""
        subject = "traffic" if self.has_clicks else "page views, but no clicks,"
        if not self.window:
            return f"{subject} of {len(self.by_id):,} ids, without dates"
        first, last = self.window
        length = (last - first).days + 1
        return f"{subject} of {len(self.by_id):,} ids on {len(self.days)} of the {length} days to {last}"


class TrafficFilter:
    """Passes the rows whose pv and ctr are above the thresholds. Totals replace the catalogue's own columns."""

    def __init__(self, table: Table, settings: Filter, ctr_unit: str, totals: TrafficTotals | None) -> None:
        if not totals and not ("pv" in table.columns and has_clicks_or_ctr(table)):
            raise PoetError(
                "the catalogue needs the column `pv` and one of `ctr` and `clicks` to be filtered; "
                "to use every row, set filter.enabled to false in params.yaml (--no-filter)"
            )
        self.min_pv = settings.min_pv
        self.min_ctr = Decimal(str(settings.min_ctr))
        self.totals = totals
        self.ctr_scales = {} if totals else _ctr_scale_by_sheet(table, ctr_unit)

    @classmethod
    def for_table(
        cls, table: Table, settings: Filter, ctr_unit: str, totals: TrafficTotals | None = None
    ) -> Self | None:
        """Return the filter, or None if it is switched off. Raises PoetError if the table cannot be filtered."""
        return cls(table, settings, ctr_unit, totals) if settings.enabled else None

    def rejection(self, item_id: str, row: Row, number: int) -> tuple[str, str] | None:
        """Return the kind and the reason of a row's rejection, or None if it passes.

        Raises PoetError if its figures are missing or impossible.
        """
        if APPROVED_COLUMN in row:
            return None
        if self.totals:
            if item_id not in self.totals.by_id:
                return "unmatched", "no traffic export in the window has this id"
            pv, clicks = self.totals.by_id[item_id]
        elif "pv" in row:
            pv = parse_count(row["pv"], "pv")
        else:
            raise PoetError("pv is empty")
        if pv <= self.min_pv:
            return "pv", f"pv {pv:,.0f} is not above {self.min_pv:,}"

        if self.totals and not self.totals.has_clicks:
            return None
        if not self.totals:  # read only now, as a row with few views need not have a ctr
            sheet = number.sheet if isinstance(number, SheetRow) else ""
            clicks = count_clicks(row, pv, self.ctr_scales[sheet])
        ctr = clicks / pv
        if ctr > 1:
            raise PoetError(f"ctr {float(ctr) * 100:g}% is more than 100%")
        if ctr <= self.min_ctr:
            return "ctr", f"ctr {float(ctr) * 100:g}% is not above {float(self.min_ctr) * 100:g}%"
        return None


def has_traffic(table: Table) -> bool:
    """Return whether the table has a column of page views, clicks or click-through rates."""
    return any(column in table.columns for column in TRAFFIC_COLUMNS)


def parse_count(cell: Any, column: str) -> Decimal:
    """Parse a count such as 120000, 120,000, 120.000, 120 000 or 12万, or raise PoetError.

    Counts are whole, so groups of three digits are thousands.
    """
    if isinstance(cell, str) and cell.isascii() and cell.isdigit():
        return Decimal(cell)
    if isinstance(cell, int | float | Decimal) and 0 <= cell < _MAX_TYPED_COUNT:  # a typed number has no grouping
        return Decimal(cell)

    require_values({column: cell}, [column])
    text = _compact(cell)
    unit = text[-1:] if text[-1:] in _UNITS else ""
    text = text.removesuffix(unit)
    grouped = _GROUPED_NUMBER.fullmatch(text)
    if grouped and not (unit and grouped["mark"] == "."):  # 1.250万 has a decimal point
        text = text.replace(grouped["mark"], "")
    return _parse_decimal(text, column, cell) * _UNITS[unit]


def count_clicks(row: Row, pv: Decimal, ctr_scale: int, prefer: str = "ctr") -> Decimal:
    """Return the clicks on `pv` views, from the row's ctr or its clicks. `prefer` says which, if it has both.

    Raises PoetError if it has neither, or the cell is no number.
    """
    if "ctr" in row and (prefer == "ctr" or "clicks" not in row):
        require_values(row, ["ctr"])
        text = _ctr_text(row["ctr"])
        scale = PERCENT_SCALE if "%" in text else ctr_scale
        return pv * _parse_decimal(text.removesuffix("%"), "ctr", row["ctr"]) / scale
    if "clicks" in row:
        return parse_count(row["clicks"], "clicks")
    raise PoetError("ctr is empty")


def bare_ctr_scale(table: Table, unit: str, others: Sequence[Table] = ()) -> int:
    """Return what to divide a ctr without % by: 100 for percentages, and 1 for fractions.

    If `unit` is "auto", the values decide, with those of `others` of the same kind. Raises PoetError if they cannot.
    """
    if unit != "auto":
        return PERCENT_SCALE if unit == "percent" else FRACTION_SCALE
    if not has_bare_ctr(table):
        return PERCENT_SCALE
    return _infer_ctr_scale([table, *others])


def _infer_ctr_scale(tables: Sequence[Table]) -> int:
    percentage = ""  # the first value above 1, and where it is
    fraction = ""  # the first other one, apart from zero
    implausible_lead = 0  # how many more values are implausible as fractions than plausible
    for number, row in chain.from_iterable(table.rows for table in tables):
        text = _ctr_text(row.get("ctr")).replace(",", ".")
        value = Decimal(text) if _NUMBER.fullmatch(text) else None
        if not value:
            continue
        if value > 1:
            percentage = percentage or f"{row['ctr']} in row {number}"
        else:
            fraction = fraction or f"{row['ctr']} in row {number}"
        implausible_lead += 1 if value > IMPLAUSIBLE_CTR else -1

    advice = "write % in the header or the cells, or set datasets.NAME.ctr_unit (--ctr-unit)"
    if percentage and fraction:
        raise PoetError(f"ctr could be a percentage ({percentage}) or a fraction ({fraction}); {advice}")
    if fraction and implausible_lead > 0:
        raise PoetError(f"ctr could be a percentage below 1 or a very high fraction ({fraction}); {advice}")
    return PERCENT_SCALE if percentage else FRACTION_SCALE


def _ctr_scale_by_sheet(table: Table, unit: str) -> dict[str, int]:
    """Return the scale of each of several sheets, as each has a header of its own. A single sheet is named ""."""
    sheets = {part.sheet: part for part in table.parts} or {"": table}
    bare = [sheet for sheet in sheets.values() if has_bare_ctr(sheet)]
    shared = bare_ctr_scale(bare[0], unit, bare[1:]) if bare else PERCENT_SCALE
    return {name: shared if has_bare_ctr(sheet) else bare_ctr_scale(sheet, unit) for name, sheet in sheets.items()}


def has_bare_ctr(table: Table) -> bool:
    """Return whether the table has a ctr column whose header does not give its unit."""
    return "ctr" in table.columns and "%" not in _compact(table.headers["ctr"])


def has_clicks_or_ctr(table: Table) -> bool:
    """Return whether the table can give a click-through rate."""
    return "clicks" in table.columns or "ctr" in table.columns


def _compact(cell: Any) -> str:
    return _SPACE_OR_APOSTROPHE.sub("", unicodedata.normalize("NFKC", str(cell)).lower())


def _ctr_text(cell: Any) -> str:
    """Return a ctr as text. A number format counts only for its % sign, since what it shows is rounded."""
    if isinstance(cell, FormattedNumber) and "%" in cell.number_format:
        percent = cell * 100 if cell.is_percentage else cell
        return f"{percent:.{SPREADSHEET_DIGITS}g}%"
    if isinstance(cell, float):
        return f"{cell:.{SPREADSHEET_DIGITS}g}"
    return _compact(cell)


def _parse_decimal(text: str, column: str, cell: Any) -> Decimal:
    text = text.replace(",", ".")
    if not _NUMBER.fullmatch(text):
        raise PoetError(f"{column} {cell!r} is not a number of zero or more")
    return Decimal(text)
