"""From a catalogue file to the items worth learning from."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from poet.catalog.items import SPLITS, Dropped, Item
from poet.catalog.media import fill_digests, stored_name
from poet.catalog.release import read_release
from poet.catalog.rows import gather_items
from poet.catalog.splits import assign_splits
from poet.catalog.table import read_table
from poet.catalog.traffic import TrafficFilter
from poet.errors import PoetError
from poet.settings import Dataset, Filter, Split


@dataclass(frozen=True)
class Curated:
    items: list[Item]
    dropped: list[Dropped]  # in the file's order

    def funnel(self) -> dict[str, dict[str, int]]:
        splits = Counter(item.split for item in self.items)
        return {
            "rows": {"kept": sum(len(item.rows) for item in self.items), "dropped": len(self.dropped)},
            "dropped": dict(Counter(row.kind for row in self.dropped).most_common()),
            "items": {split: splits[split] for split in SPLITS},
        }

    def summary(self) -> str:
        rows, dropped, items = self.funnel().values()
        reasons = ", ".join(f"{kind} {count:,}" for kind, count in dropped.items())
        splits = ", ".join(f"{split} {count:,}" for split, count in items.items())
        kept = f"kept {rows['kept']:,} of {sum(rows.values()):,} rows as {len(self.items):,} items ({splits})"
        return f"{kept}; dropped: {reasons}" if reasons else kept


def curate(raw: Path, dataset: Dataset, traffic: Filter, shares: Split) -> Curated:
    """For a data set's raw folder, which holds the catalogue and all its media."""
    if dataset.release:
        items, dropped = gather_items(read_release(raw, dataset, dataset.release), None, need_description=True)
    else:
        table = read_table(raw / dataset.catalog, dataset.columns)
        chosen = TrafficFilter.for_table(table, traffic, dataset.ctr_unit)
        items, dropped = gather_items(table, chosen, need_description=True)
    for item in items:
        item.media = [stored_name(name) for name in item.media]
    fill_digests(items, raw)
    return split_up(items, dropped, shares)


def split_up(items: list[Item], dropped: list[Dropped], shares: Split) -> Curated:
    items, twins = assign_splits(items, shares)
    return Curated(items, sorted(dropped + twins, key=lambda row: row.row))


def require_every_split(items: list[Item], advice: str) -> None:
    if empty := [split for split in SPLITS if not any(item.split == split for item in items)]:
        raise PoetError(f"the {empty[0]} split is empty; {advice}")
