"""Page views and click-through rates: reading them, summing exports, and filtering rows."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Self

from poet.catalog.cells import FormattedNumber, SheetRow, require_values
from poet.catalog.readers import READERS
from poet.catalog.table import TOTALS, Table, find_tables, header_names, identifier
from poet.errors import PoetError
from poet.settings import Dataset, Filter, Traffic

# Page views, clicks and click-through rates as spreadsheets write them.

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


# Traffic from exports of its own: page views and clicks by id, summed over a window of days.

TRAFFIC_FOLDER = "traffic"  # in a raw folder
_DATE_HEADERS = dict.fromkeys(("date", "day", "dt", "ds", "日期", "统计日期"), "date")
_NOTHING = ("-", "--", "—")
_DATE = re.compile(r"(?<!\d)(20\d\d)(?:[-_./年](\d\d?)[-_./月](\d\d?)|(\d\d)(\d\d))(?!\d)")


@dataclass
class Totals:
    by_id: dict[str, tuple[Decimal, Decimal]] = field(default_factory=dict)  # page views and clicks
    days: set[date] = field(default_factory=set)
    window: tuple[date, date] | None = None

    def summary(self) -> str:
        if not self.window:
            return f"traffic of {len(self.by_id):,} ids, without dates"
        first, last = self.window
        return f"traffic of {len(self.by_id):,} ids on {len(self.days)} of the {(last - first).days + 1} days to {last}"


def _last_date(text: Any) -> date | None:
    if not (found := _DATE.findall(str(text))):
        return None
    try:
        return date(*(int(part) for part in found[-1] if part))
    except ValueError:
        return None


@dataclass(frozen=True)
class _Export:
    """A file, or one sheet of a workbook."""

    path: Path
    table: Table
    day: date | None  # in its name
    sheet: str = ""  # if the file has several

    @property
    def name(self) -> str:
        return f"{self.path.name}, sheet {self.sheet}" if self.sheet else self.path.name

    def dated_rows(self) -> Iterator[tuple[int, dict[str, Any], date | None]]:
        for number, row in self.table.rows:
            if "id" not in row or row["id"] in TOTALS:
                continue
            day = _last_date(row["date"]) if "date" in row else self.day
            if day is None and "date" in self.table.columns:
                raise PoetError(f"{self.name}, row {number}: the date {row.get('date', '')!r} is not YYYY-MM-DD")
            yield number, row, day

    def newest(self) -> date | None:
        if "date" not in self.table.columns:
            return self.day
        return max((day for *_, day in self.dated_rows() if day), default=self.day)


def _open(path: Path, folder: Path, dataset: Dataset, traffic: Traffic) -> list[_Export]:
    # An export may name its id as the catalogue does.
    choices: list[Any] = [{"id": dataset.columns["id"]} | traffic.columns] if "id" in dataset.columns else []
    readings = (header_names(columns) for columns in (*choices, traffic.columns))
    found = (
        find_tables(path, names | _DATE_HEADERS, loose, required=("id", "pv"), encoding=dataset.encoding)
        for names, loose in readings
    )
    tables = [table for table in next(filter(None, found), []) if {"ctr", "clicks"} & table.columns.keys()]
    if not tables:
        raise PoetError(
            f"{path.name}: a traffic export needs the columns `id`, `pv`, and `clicks` or `ctr`; "
            "name yours under datasets.NAME.traffic.columns"
        )
    file_name = path.relative_to(folder).as_posix()
    exports = []
    for table in tables:
        sheet = table.sheet if len(tables) > 1 else ""
        name = sheet if _last_date(sheet) else file_name
        if "date" not in table.columns and len({_last_date(day[0]) for day in _DATE.finditer(name)}) > 1:
            raise PoetError(f"{name} has two dates in its name; an export must be for one day, or have a `date` column")
        exports.append(_Export(path, table, _last_date(name), sheet))
    return exports


def sum_exports(folder: Path, dataset: Dataset, traffic: Traffic) -> Totals:
    """The window ends with the newest export and not today, so the same files always give the same rows."""
    paths = sorted(path for path in folder.rglob("[!.~]*") if path.suffix.lower() in READERS)
    if not paths:
        raise PoetError(f"there is no traffic export in {folder}; run `poet update`")
    exports = [export for path in paths for export in _open(path, folder, dataset, traffic)]
    newest, totals = [export.newest() for export in exports], Totals()
    if None in newest and (len(paths) > 1 or any(newest) or traffic.until):
        undated = exports[newest.index(None)]
        raise PoetError(f"{undated.name} has no date, in its name (YYYY-MM-DD) or in a `date` column")
    if last := traffic.until or max(filter(None, newest), default=None):
        totals.window = last - timedelta(traffic.days - 1), last
    counted: dict[date, set[int]] = {}
    in_window = [
        (day or date.min, export)
        for export, day in zip(exports, newest, strict=True)
        if not (day and totals.window and day < totals.window[0])
    ]
    rated = [
        export.table for _, export in in_window if has_bare_ctr(export.table) and "clicks" not in export.table.columns
    ]
    scale = bare_ctr_scale(rated[0], dataset.ctr_unit, rated[1:]) if rated else 1
    for day, export in sorted(in_window, key=lambda pair: ("date" not in pair[1].table.columns, pair[0])):
        if "date" not in export.table.columns:  # these come last and by day, so earlier days can be forgotten
            counted = {later: ids for later, ids in counted.items() if later >= day}
        for covered, ids in _add(export, totals, scale if has_bare_ctr(export.table) else 100, counted).items():
            counted.setdefault(covered, set()).update(ids)
    if not totals.by_id:
        raise PoetError(f"no traffic export has a row in the {traffic.days} days to {last}")
    return totals


def _add(export: _Export, totals: Totals, scale: int, earlier: dict[date, set[int]]) -> dict[date, set[int]]:
    """Gives the hashes of each day's ids. Within one export an id may repeat, as for several channels."""
    own = defaultdict(set)
    nothing = {column: "0" for column in ("pv", "ctr", "clicks") if column in export.table.columns}
    for number, row, day in export.dated_rows():
        if day and totals.window and not totals.window[0] <= day <= totals.window[1]:
            continue
        row = nothing | {column: cell for column, cell in row.items() if cell not in _NOTHING}
        for column in ("pv", "clicks"):
            if (number, export.table.columns.get(column)) in export.table.merged:  # its first row has counted it
                row[column] = "0"
        try:
            require_values(row, ["id"])
            name, pv = identifier(row.get("id", "")), parse_count(row["pv"], "pv")
            # Without views, a spreadsheet's rate is #DIV/0!.
            clicks = clicks_of(row, pv, scale, trust="clicks") if pv or "clicks" in row else Decimal(0)
        except PoetError as error:
            raise PoetError(f"{export.name}, row {number}: {error}") from None
        if hash(name) in earlier.get(day or date.min, ()):
            place = export.path.parent / export.name
            when = f" on {day}" if day else ""
            raise PoetError(
                f"{place} repeats the id {name}{when} from another export; remove one, there and at its source"
            )
        own[day or date.min].add(hash(name))
        before = totals.by_id.get(name, (0, 0))
        totals.by_id[name] = before[0] + pv, before[1] + clicks
    totals.days.update(own.keys() - {date.min})
    return own


# The filter on page views and click-through rate.


def has_traffic(table: Table) -> bool:
    return bool({"pv", "ctr", "clicks"} & table.columns.keys())


def _ctr_scales(table: Table, unit: str) -> dict[str, int]:
    """What to divide a ctr without % by, for each of several sheets or under "". Each has a header of its own."""
    sheets = {part.sheet: part for part in table.parts} or {"": table}
    bare = [sheet for sheet in sheets.values() if has_bare_ctr(sheet)]
    shared = bare_ctr_scale(bare[0], unit, bare[1:]) if bare else 100
    return {name: shared if has_bare_ctr(sheet) else bare_ctr_scale(sheet, unit) for name, sheet in sheets.items()}


class TrafficFilter:
    """Decimal arithmetic, so that exactly 5% is never above 5%. Totals replace the catalogue's own columns."""

    def __init__(self, table: Table, settings: Filter, ctr_unit: str, totals: Totals | None) -> None:
        if not totals and ("pv" not in table.columns or not {"ctr", "clicks"} & table.columns.keys()):
            raise PoetError(
                "the catalogue needs the column `pv` and one of `ctr` and `clicks` to be filtered; "
                "to use every row, set filter.enabled to false in params.yaml (--no-filter)"
            )
        self.min_pv, self.min_ctr, self.totals = settings.min_pv, Decimal(str(settings.min_ctr)), totals
        self.scales = {} if totals else _ctr_scales(table, ctr_unit)

    @classmethod
    def for_table(cls, table: Table, settings: Filter, ctr_unit: str, totals: Totals | None = None) -> Self | None:
        return cls(table, settings, ctr_unit, totals) if settings.enabled else None

    def objection(self, name: str, row: dict[str, Any], number: int) -> tuple[str, str] | None:
        """The measure that falls short and a reason, or None if the row passes."""
        if self.totals and name not in self.totals.by_id:
            return "unmatched", "no traffic export in the window has this id"
        if not self.totals and "pv" not in row:
            raise PoetError("pv is empty")
        pv = self.totals.by_id[name][0] if self.totals else parse_count(row["pv"], "pv")
        if pv <= self.min_pv:
            return "pv", f"pv {pv:,.0f} is not above {self.min_pv:,}"
        sheet = number.sheet if isinstance(number, SheetRow) else ""
        ctr = (self.totals.by_id[name][1] if self.totals else clicks_of(row, pv, self.scales[sheet])) / pv
        if ctr > 1:
            raise PoetError(f"ctr {float(ctr) * 100:g}% is more than 100%")
        if ctr <= self.min_ctr:
            return "ctr", f"ctr {float(ctr) * 100:g}% is not above {float(self.min_ctr) * 100:g}%"
        return None
