"""From a catalogue file to the items worth learning from."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from poet.catalog.corrections import Corrections
from poet.catalog.digests import fill_digests, read_manifest
from poet.catalog.exports import TRAFFIC_FOLDER, Totals, sum_exports
from poet.catalog.items import SPLITS, Dropped, Item
from poet.catalog.languages import catalog_language, in_language
from poet.catalog.media import CLIPS_FOLDER, MediaFinder, stored_name
from poet.catalog.release import read_release
from poet.catalog.rows import gather_items
from poet.catalog.source import read_catalog
from poet.catalog.splits import assign_splits, earlier_splits
from poet.catalog.traffic import TrafficFilter
from poet.errors import PoetError
from poet.settings import Dataset, Filter, Language, Split
from poet.storage import is_remote, parent

PRODUCTS_TO_LEARN_FROM = 1000


@dataclass(frozen=True)
class Curated:
    items: list[Item]
    dropped: list[Dropped]  # in the file's order
    traffic: Totals | None = None
    language: Language = "zh"  # as `curate` settles it

    def unmatched_traffic(self) -> list[str]:
        """Ids that the exports have, and the catalogue does not."""
        if not self.traffic:
            return []
        return sorted(self.traffic.by_id.keys() - {row.id for rows in (self.items, self.dropped) for row in rows})

    def funnel(self) -> dict[str, dict[str, int]]:
        splits = Counter(item.split for item in self.items)
        return {
            "rows": {"kept": sum(len(item.rows) for item in self.items), "dropped": len(self.dropped)},
            "dropped": dict(Counter(row.kind for row in self.dropped).most_common()),
            "items": {split: splits[split] for split in SPLITS},
        }

    def outlook(self) -> str:
        counts = self.funnel()["items"]
        if counts["train"] < 2 or not counts["test"] + counts["val"]:
            return "These products are too few to train on, as some must be held out for validation and test."
        return outlook(counts["train"])

    def summary(self) -> str:
        rows, dropped, items = self.funnel().values()
        reasons = ", ".join(f"{kind} {count:,}" for kind, count in dropped.items())
        splits = ", ".join(f"{split} {count:,}" for split, count in items.items())
        kept = f"kept {rows['kept']:,} of {sum(rows.values()):,} rows as {len(self.items):,} items ({splits})"
        return f"{kept}; dropped: {reasons}" if reasons else kept


def curate(raw: Path, dataset: Dataset, traffic: Filter, shares: Split, memory: Path | None = None) -> Curated:
    """For a data set's raw folder, which holds the catalogue and its media, or their manifest if they are on S3."""
    totals = (
        sum_exports(raw / TRAFFIC_FOLDER, dataset, dataset.traffic) if dataset.traffic and traffic.enabled else None
    )
    if dataset.release:
        items, dropped = gather_items(read_release(raw, dataset, dataset.release), None, need_description=True)
    else:
        table = Corrections.stored_in(raw).over(read_catalog(raw / dataset.catalog, dataset))
        source = dataset.source or ""
        finder = MediaFinder(
            parent(source) if is_remote(source) and not dataset.clips else raw,
            Path(CLIPS_FOLDER) if dataset.clips else None,
        )
        items, dropped = gather_items(
            table, TrafficFilter.for_table(table, traffic, dataset.ctr_unit, totals), True, finder
        )
    for item in items:
        item.media[:] = map(stored_name, item.media)
    fill_digests(items, raw, read_manifest(raw), memory)
    language = catalog_language(items) if dataset.language == "auto" else dataset.language
    # A release keeps every row, so that its counts stay those of its paper.
    items, foreign = (items, []) if dataset.release else in_language(items, language)
    curated = split_up(items, dropped + foreign, shares, earlier_splits(raw, shares.model_dump()))
    return replace(curated, traffic=totals, language=language)


def split_up(items: list[Item], dropped: list[Dropped], shares: Split, earlier: Mapping[str, str] = {}) -> Curated:
    items, twins = assign_splits(items, shares, earlier)
    return Curated(items, sorted(dropped + twins, key=lambda row: row.row))


def outlook(training_items: int) -> str:
    """What a shop can expect from this many described products."""
    look_up = "`nearest`, which reuses the description of the most similar product, less what the guard removes"
    if training_items < PRODUCTS_TO_LEARN_FROM:
        return (
            f"{training_items:,} products to train on are seldom enough to learn to write; that takes about "
            f"{PRODUCTS_TO_LEARN_FROM:,}, unless the descriptions follow one pattern. Expect captions from {look_up}. "
            "They can state that product's details, so read each one."
        )
    return (
        f"{training_items:,} products to train on are enough to learn descriptions that follow a pattern. "
        f"Freer text takes more, and until then the champion may be {look_up}."
    )


def require_every_split(items: list[Item], advice: str) -> None:
    if empty := [split for split in SPLITS if not any(item.split == split for item in items)]:
        raise PoetError(f"the {empty[0]} split is empty; {advice}")
