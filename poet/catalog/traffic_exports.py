"""Sum each id's traffic over the daily exports in a window, without counting any day twice."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from decimal import Decimal
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from poet.catalog.cells import cell_text, identifier, require_values
from poet.catalog.headers import HEADERS, LOOSE_HEADERS, header_aliases, normalize_header
from poet.catalog.readers import READERS
from poet.catalog.table import TOTAL_LABELS, Row, Table, find_tables
from poet.catalog.traffic import (
    FRACTION_SCALE,
    PERCENT_SCALE,
    TRAFFIC_COLUMNS,
    TrafficTotals,
    bare_ctr_scale,
    count_clicks,
    has_bare_ctr,
    has_clicks_or_ctr,
    parse_count,
)
from poet.errors import PoetError
from poet.settings import Dataset, Traffic

TRAFFIC_FOLDER = "traffic"  # in a raw folder

_DASHES = ("-", "--", "—")  # an export's way to write zero
_DATE_HEADERS = dict.fromkeys(("date", "day", "dt", "ds", "日期", "统计日期"), "date")
_DATE = re.compile(r"(?<!\d)(20\d\d)(?:[-_./年](\d\d?)[-_./月](\d\d?)|(\d\d)(\d\d))(?!\d)")
_TAOBAO_VISITORS = "商品访客数"  # in the product report of 生意参谋, which has page views and no clicks
_ROWS_TO_MATCH_IDS = 1000
_UNDATED = date.min  # the day of rows that have none

_IdsByDay = dict[date, set[int]]  # the hashes of the ids that have been counted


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
            if "id" not in row or row["id"] in (*TOTAL_LABELS, *_DASHES):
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
        zeros = {column: "0" for column in TRAFFIC_COLUMNS if column in self.table.columns}
        if not has_clicks_or_ctr(self.table):
            zeros["clicks"] = "0"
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


def sum_exports(folder: Path, dataset: Dataset, traffic: Traffic, catalog: Table) -> TrafficTotals:
    """Sum the traffic exports in a folder by id. Raises PoetError for anything that would miscount.

    The window ends with the newest export and not today, so the same files always give the same totals.
    """
    paths = sorted(path for path in folder.rglob("[!.~]*") if path.suffix.lower() in READERS)
    if not paths:
        raise PoetError(f"there is no traffic export in {folder}; run `poet update`")
    exports = [export for path in paths for export in _open_exports(path, folder, dataset, traffic)]
    if "id" not in traffic.columns:
        exports = _with_ids_of(catalog, exports)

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
    bare = [table for table in tables if has_bare_ctr(table) and "clicks" not in table.columns]
    bare_scale = bare_ctr_scale(bare[0], ctr_unit, bare[1:]) if bare else FRACTION_SCALE

    # The exports of a single day come last and in order, so the ids of earlier days can be forgotten.
    queue = sorted(exports, key=lambda export: (not export.has_date_column, export.last_day or _UNDATED))

    with_clicks = [export for export in exports if has_clicks_or_ctr(export.table)]
    if 0 < len(with_clicks) < len(exports):
        raise PoetError(f"{with_clicks[0].name} has clicks or a ctr and other exports have none; use one kind")

    totals = TrafficTotals(window=window, has_clicks=bool(with_clicks))
    counted: _IdsByDay = {}
    for export in queue:
        if export.day and not export.has_date_column:
            counted = {day: ids for day, ids in counted.items() if day >= export.day}
        ctr_scale = bare_scale if has_bare_ctr(export.table) else PERCENT_SCALE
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
    found = _find_export_tables(path, dataset, traffic)
    tables = [table for table in found if has_clicks_or_ctr(table) or _TAOBAO_VISITORS in table.header]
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


def _with_ids_of(catalog: Table, exports: Sequence[_Export]) -> list[_Export]:
    """Of several columns of ids, such as Taobao's 商品ID and 货号, read the one that has most of the catalogue's."""
    catalog_ids = cache(lambda: {cell_text(row["id"]) for _, row in catalog.rows if "id" in row})
    matches = Counter[str]()
    for export in exports:
        positions = _id_positions(export.table)
        for _, cells in islice(export.table.read_data_rows(), _ROWS_TO_MATCH_IDS) if len(positions) > 1 else ():
            cell_of = {header: cells[i] for header, i in positions.items() if i < len(cells)}
            matches.update(header for header, cell in cell_of.items() if cell_text(cell) in catalog_ids())

    chosen = []
    for export in exports:
        positions = _id_positions(export.table)
        columns = export.table.columns | {"id": positions[max(positions, key=matches.__getitem__)]}
        chosen.append(replace(export, table=replace(export.table, columns=columns)))
    return chosen


def _id_positions(table: Table) -> dict[str, int]:
    """Return the position of each header that could be the id's, the usual choice first."""
    headers = list(map(normalize_header, table.header))
    others = [i for i, header in enumerate(headers) if header in (*HEADERS["id"], *LOOSE_HEADERS["id"])]
    return {headers[i]: i for i in (table.columns["id"], *others)}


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
