"""Filter a catalogue's rows by their page views (pv) and click-through rate (ctr).

The figures come from the catalogue's own columns, or from traffic exports that are summed over a window of days.
All arithmetic is decimal, so that exactly 5% is never above 5%.

A ctr is "bare" if neither its cell nor its header has a % sign. Its scale is what it must be divided by.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Self

from poet.catalog.cells import SPREADSHEET_DIGITS, FormattedNumber, SheetRow, require_values
from poet.catalog.readers import READERS
from poet.catalog.table import TOTAL_LABELS, Row, Table, find_tables, header_aliases, identifier
from poet.errors import PoetError
from poet.settings import Dataset, Filter, Traffic

TRAFFIC_FOLDER = "traffic"  # in a raw folder
IMPLAUSIBLE_CTR = Decimal("0.3")  # as a fraction, for most of a shop's rows

_TRAFFIC_COLUMNS = ("pv", "ctr", "clicks")
_PERCENT_SCALE = 100
_FRACTION_SCALE = 1

_MAX_TYPED_COUNT = 10**18
_UNITS = {"": 1, "k": 10**3, "万": 10**4, "w": 10**4, "亿": 10**8}
_DASHES = ("-", "--", "—")  # an export's way to write zero
_SPACE_OR_APOSTROPHE = re.compile(r"[\s'’]")
_NUMBER = re.compile(r"(\d+(\.\d*)?|\.\d+)(e[+-]?\d{1,2})?")
_GROUPED_NUMBER = re.compile(r"[1-9]\d{0,2}(?P<mark>[.,])\d{3}((?P=mark)\d{3})*([.,]\d{1,2})?")

_DATE_HEADERS = dict.fromkeys(("date", "day", "dt", "ds", "日期", "统计日期"), "date")
_DATE = re.compile(r"(?<!\d)(20\d\d)(?:[-_./年](\d\d?)[-_./月](\d\d?)|(\d\d)(\d\d))(?!\d)")
_UNDATED = date.min  # the day of rows that have none

_IdsByDay = dict[date, set[int]]  # the hashes of the ids that have been counted


@dataclass
class TrafficTotals:
    """Each id's traffic, summed over the exports in a window of days."""

    by_id: dict[str, tuple[Decimal, Decimal]] = field(default_factory=dict)  # page views and clicks
    days: set[date] = field(default_factory=set)  # those that have a row
    window: tuple[date, date] | None = None  # its first and last day; None if the export has no dates

    def summary(self) -> str:
        """Return one line on how many ids and days were counted."""
        if not self.window:
            return f"traffic of {len(self.by_id):,} ids, without dates"
        first, last = self.window
        length = (last - first).days + 1
        return f"traffic of {len(self.by_id):,} ids on {len(self.days)} of the {length} days to {last}"


class TrafficFilter:
    """Passes the rows whose pv and ctr are above the thresholds. Totals replace the catalogue's own columns."""

    def __init__(self, table: Table, settings: Filter, ctr_unit: str, totals: TrafficTotals | None) -> None:
        if not totals and not ("pv" in table.columns and _has_clicks_or_ctr(table)):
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
    return any(column in table.columns for column in _TRAFFIC_COLUMNS)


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
        scale = _PERCENT_SCALE if "%" in text else ctr_scale
        return pv * _parse_decimal(text.removesuffix("%"), "ctr", row["ctr"]) / scale
    if "clicks" in row:
        return parse_count(row["clicks"], "clicks")
    raise PoetError("ctr is empty")


def bare_ctr_scale(table: Table, unit: str, others: Sequence[Table] = ()) -> int:
    """Return what to divide a ctr without % by: 100 for percentages, and 1 for fractions.

    If `unit` is "auto", the values decide, with those of `others` of the same kind. Raises PoetError if they cannot.
    """
    if unit != "auto":
        return _PERCENT_SCALE if unit == "percent" else _FRACTION_SCALE
    if not _has_bare_ctr(table):
        return _PERCENT_SCALE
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
    return _PERCENT_SCALE if percentage else _FRACTION_SCALE


def _ctr_scale_by_sheet(table: Table, unit: str) -> dict[str, int]:
    """Return the scale of each of several sheets, as each has a header of its own. A single sheet is named ""."""
    sheets = {part.sheet: part for part in table.parts} or {"": table}
    bare = [sheet for sheet in sheets.values() if _has_bare_ctr(sheet)]
    shared = bare_ctr_scale(bare[0], unit, bare[1:]) if bare else _PERCENT_SCALE
    return {name: shared if _has_bare_ctr(sheet) else bare_ctr_scale(sheet, unit) for name, sheet in sheets.items()}


def _has_bare_ctr(table: Table) -> bool:
    return "ctr" in table.columns and "%" not in _compact(table.headers["ctr"])


def _has_clicks_or_ctr(table: Table) -> bool:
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


@dataclass(frozen=True)
class _Export:
    """A traffic export: a file, or one sheet of a workbook."""

    path: Path
    table: Table
    day: date | None  # the one in its name
    sheet: str = ""  # if the file has several

    @property
    def name(self) -> str:
        return f"{self.path.name}, sheet {self.sheet}" if self.sheet else self.path.name

    @property
    def has_date_column(self) -> bool:
        return "date" in self.table.columns

    def dated_rows(self) -> Iterator[tuple[int, Row, date | None]]:
        for number, row in self.table.rows:
            if "id" not in row or row["id"] in TOTAL_LABELS:
                continue
            day = _last_date(row["date"]) if "date" in row else self.day
            if day is None and self.has_date_column:
                raise PoetError(f"{self.name}, row {number}: the date {row.get('date', '')!r} is not YYYY-MM-DD")
            yield number, row, day

    @cached_property
    def last_day(self) -> date | None:
        if not self.has_date_column:
            return self.day
        return max((day for _, _, day in self.dated_rows() if day), default=self.day)

    def figures(self, ctr_scale: int, window: tuple[date, date] | None) -> Iterator[tuple[date, str, Decimal, Decimal]]:
        """Yield the day, id, page views and clicks of each row in the window."""
        zeros = {column: "0" for column in _TRAFFIC_COLUMNS if column in self.table.columns}
        for number, row, day in self.dated_rows():
            if day and window and not window[0] <= day <= window[1]:
                continue
            row = zeros | {column: cell for column, cell in row.items() if cell not in _DASHES}
            for column in ("pv", "clicks"):
                if (number, self.table.columns.get(column)) in self.table.merged:  # its first row has counted it
                    row[column] = "0"
            try:
                require_values(row, ["id"])
                item_id = identifier(row.get("id", ""))
                pv = parse_count(row["pv"], "pv")
                # Without views, a spreadsheet's rate is #DIV/0!.
                clicks = count_clicks(row, pv, ctr_scale, prefer="clicks") if pv or "clicks" in row else Decimal(0)
            except PoetError as error:
                raise PoetError(f"{self.name}, row {number}: {error}") from None
            yield day or _UNDATED, item_id, pv, clicks


def sum_exports(folder: Path, dataset: Dataset, traffic: Traffic) -> TrafficTotals:
    """Sum the traffic exports in a folder by id. Raises PoetError for anything that would miscount.

    The window ends with the newest export and not today, so the same files always give the same totals.
    """
    paths = sorted(path for path in folder.rglob("[!.~]*") if path.suffix.lower() in READERS)
    if not paths:
        raise PoetError(f"there is no traffic export in {folder}; run `poet update`")
    exports = [export for path in paths for export in _open_exports(path, folder, dataset, traffic)]

    last_days = [export.last_day for export in exports]
    needs_dates = len(paths) > 1 or any(last_days) or traffic.until
    if needs_dates and None in last_days:
        undated = exports[last_days.index(None)]
        raise PoetError(f"{undated.name} has no date, in its name (YYYY-MM-DD) or in a `date` column")

    end = traffic.until or max(filter(None, last_days), default=None)
    window = None
    if end:
        start = end - timedelta(traffic.days - 1)
        window = (start, end)
        exports = [export for export in exports if export.last_day and export.last_day >= start]

    totals = _sum_window(exports, window, dataset.ctr_unit)
    if not totals.by_id:
        raise PoetError(f"no traffic export has a row in the {traffic.days} days to {end}")
    return totals


def _sum_window(exports: Sequence[_Export], window: tuple[date, date] | None, ctr_unit: str) -> TrafficTotals:
    tables = [export.table for export in exports]
    bare = [table for table in tables if _has_bare_ctr(table) and "clicks" not in table.columns]
    bare_scale = bare_ctr_scale(bare[0], ctr_unit, bare[1:]) if bare else _FRACTION_SCALE

    # The exports of a single day come last and in order, so the ids of earlier days can be forgotten.
    queue = sorted(exports, key=lambda export: (not export.has_date_column, export.last_day or _UNDATED))

    totals = TrafficTotals(window=window)
    counted: _IdsByDay = {}
    for export in queue:
        if export.day and not export.has_date_column:
            counted = {day: ids for day, ids in counted.items() if day >= export.day}
        ctr_scale = bare_scale if _has_bare_ctr(export.table) else _PERCENT_SCALE
        _add_export(export, ctr_scale, totals, counted)
    return totals


def _add_export(export: _Export, ctr_scale: int, totals: TrafficTotals, counted: _IdsByDay) -> None:
    """Add an export to `totals` and its ids to `counted`. Raises PoetError if another has an id on the same day.

    Within one export an id may repeat, as for several channels.
    """
    own: _IdsByDay = defaultdict(set)
    for day, item_id, pv, clicks in export.figures(ctr_scale, totals.window):
        if hash(item_id) in counted.get(day, ()):
            place = export.path.parent / export.name
            when = "" if day == _UNDATED else f" on {day}"
            raise PoetError(
                f"{place} repeats the id {item_id}{when} from another export; remove one, there and at its source"
            )
        own[day].add(hash(item_id))
        earlier_pv, earlier_clicks = totals.by_id.get(item_id, (0, 0))
        totals.by_id[item_id] = (earlier_pv + pv, earlier_clicks + clicks)

    totals.days.update(own.keys() - {_UNDATED})
    for day, ids in own.items():
        counted.setdefault(day, set()).update(ids)


def _open_exports(path: Path, folder: Path, dataset: Dataset, traffic: Traffic) -> list[_Export]:
    """Return an export for each of the file's sheets. Its day is in the sheet's name, or else in the file's path."""
    tables = [table for table in _find_export_tables(path, dataset, traffic) if _has_clicks_or_ctr(table)]
    if not tables:
        raise PoetError(
            f"{path.name}: a traffic export needs the columns `id`, `pv`, and `clicks` or `ctr`; "
            "name yours under datasets.NAME.traffic.columns"
        )
    exports = []
    for table in tables:
        sheet = table.sheet if len(tables) > 1 else ""
        name = sheet if _last_date(sheet) else path.relative_to(folder).as_posix()
        days_in_name = {_last_date(match[0]) for match in _DATE.finditer(name)}
        if len(days_in_name) > 1 and "date" not in table.columns:
            raise PoetError(f"{name} has two dates in its name; an export must be for one day, or have a `date` column")
        exports.append(_Export(path, table, _last_date(name), sheet))
    return exports


def _find_export_tables(path: Path, dataset: Dataset, traffic: Traffic) -> list[Table]:
    attempts: list[dict[Any, str]] = [traffic.columns]
    if "id" in dataset.columns:  # an export may name its id as the catalogue does
        attempts.insert(0, {"id": dataset.columns["id"], **attempts[0]})
    for columns in attempts:
        names, loose = header_aliases(columns)
        tables = find_tables(path, names | _DATE_HEADERS, loose, required=("id", "pv"), encoding=dataset.encoding)
        if tables:
            return tables
    return []


def _last_date(text: Any) -> date | None:
    """Return the last date in a name or a cell, or None if there is none or it is not in the calendar."""
    matches = _DATE.findall(str(text))
    if not matches:
        return None
    year, month, day = (int(part) for part in matches[-1] if part)
    try:
        return date(year, month, day)
    except ValueError:
        return None
