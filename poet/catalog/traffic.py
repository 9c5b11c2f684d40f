"""The filter on page views and click-through rate."""

from decimal import Decimal
from typing import Any, Self

from poet.catalog.counts import bare_ctr_scale, clicks_of, has_bare_ctr, parse_count
from poet.catalog.exports import Totals
from poet.catalog.sheet import SheetRow
from poet.catalog.table import Table
from poet.errors import PoetError
from poet.settings import Filter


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
