"""Traffic from exports of its own: page views and clicks by id, summed over a window of days."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from poet.catalog.counts import bare_ctr_scale, clicks_of, has_bare_ctr, parse_count
from poet.catalog.formats import READERS
from poet.catalog.table import Table, find_table, header_names, identifier
from poet.errors import PoetError
from poet.settings import Dataset, Traffic

TRAFFIC_FOLDER = "traffic"  # in a raw folder
_DATE_HEADERS = dict.fromkeys(("date", "day", "dt", "ds", "日期", "统计日期"), "date")
_TOTALS = ("合计", "总计", "汇总", "Total", "total", "TOTAL")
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
    path: Path
    table: Table
    day: date | None  # in its name

    def dated_rows(self) -> Iterator[tuple[int, dict[str, Any], date | None]]:
        for number, row in self.table.rows:
            if "id" not in row or row["id"] in _TOTALS:
                continue
            day = _last_date(row["date"]) if "date" in row else self.day
            if day is None and "date" in self.table.columns:
                raise PoetError(f"{self.path.name}, row {number}: the date {row.get('date', '')!r} is not YYYY-MM-DD")
            yield number, row, day

    def newest(self) -> date | None:
        if "date" not in self.table.columns:
            return self.day
        return max((day for *_, day in self.dated_rows() if day), default=self.day)


def _open(path: Path, folder: Path, dataset: Dataset, traffic: Traffic) -> _Export:
    # An export may name its id as the catalogue does.
    choices: list[Any] = [{"id": dataset.columns["id"]} | traffic.columns] if "id" in dataset.columns else []
    readings = (header_names(columns) for columns in (*choices, traffic.columns))
    tables = (find_table(path, names | _DATE_HEADERS, loose, required=("id", "pv")) for names, loose in readings)
    table, name = next(filter(None, tables), None), path.relative_to(folder).as_posix()
    if table and "date" not in table.columns and len({_last_date(found[0]) for found in _DATE.finditer(name)}) > 1:
        raise PoetError(f"{name} has two dates in its name; an export must be for one day, or have a `date` column")
    if table is None or not {"ctr", "clicks"} & table.columns.keys():
        raise PoetError(
            f"{path.name}: a traffic export needs the columns `id`, `pv`, and `clicks` or `ctr`; "
            "name yours under datasets.NAME.traffic.columns"
        )
    return _Export(path, table, _last_date(name))


def sum_exports(folder: Path, dataset: Dataset, traffic: Traffic) -> Totals:
    """The window ends with the newest export and not today, so the same files always give the same rows."""
    paths = sorted(path for path in folder.rglob("[!.~]*") if path.suffix.lower() in READERS)
    if not paths:
        raise PoetError(f"there is no traffic export in {folder}; run `poet update`")
    exports = [_open(path, folder, dataset, traffic) for path in paths]
    newest, totals = [export.newest() for export in exports], Totals()
    if None in newest and (len(paths) > 1 or traffic.until):
        raise PoetError(f"{paths[newest.index(None)].name} has no date, in its name (YYYY-MM-DD) or in a `date` column")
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
        try:
            name, pv = identifier(row.get("id", "")), parse_count(row["pv"], "pv")
            clicks = clicks_of(row, pv, scale, trust="clicks")
        except PoetError as error:
            raise PoetError(f"{export.path.name}, row {number}: {error}") from None
        if day and hash(name) in earlier.get(day, ()):
            raise PoetError(
                f"{export.path} repeats the id {name} on {day} from another export; remove one, there and at its source"
            )
        if day:
            own[day].add(hash(name))
        before = totals.by_id.get(name, (0, 0))
        totals.by_id[name] = before[0] + pv, before[1] + clicks
    totals.days.update(own)
    return own
