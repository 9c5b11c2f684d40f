"""From a catalogue file to the items worth learning from."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from tqdm import tqdm

from poet.catalog.corrections import Corrections
from poet.catalog.digests import fill_digests, list_objects, read_manifest
from poet.catalog.items import SPLITS, DroppedRow, Item
from poet.catalog.rows import gather_items
from poet.catalog.source import CLIPS_FOLDER, CatalogSource, MediaFinder, read_catalog, stored_name
from poet.catalog.splits import assign_splits, earlier_splits
from poet.catalog.table import Table
from poet.catalog.traffic import TRAFFIC_FOLDER, Totals, TrafficFilter, sum_exports
from poet.errors import MediaError, PoetError
from poet.settings import Dataset, Filter, Language, Split
from poet.text.segmentation import has_chinese, language_of
from poet.utils.storage import is_remote, parent

# A data set has one language, as a model and its scores have one way to cut text into words.

LEAST_SHARE_OF_A_MIX = 0.1  # fewer are strays, such as a title that is only a brand and a model
NAMES: dict[Language, str] = {"zh": "Chinese", "en": "English"}


def _languages(text: str) -> tuple[Language, ...]:
    """Latin words with a few Chinese characters fit both: they may be a model's name, or name a Chinese brand."""
    if language_of(text) == "zh":
        return ("zh",)
    return ("zh", "en") if has_chinese(text) else ("en",)


def _counts(items: Sequence[Item]) -> Counter[Language]:
    texts = (text for item in items for text in item.descriptions)
    return Counter(fitting[0] for fitting in map(_languages, texts) if len(fitting) == 1)


def _is_mix(counts: Counter[Language]) -> bool:
    return len(counts) > 1 and min(counts.values()) >= max(2, LEAST_SHARE_OF_A_MIX * counts.total())


def _remark(counts: Counter[Language]) -> str:
    if _is_mix(counts):
        return (
            f"{counts['zh'] / counts.total():.0%} of the descriptions are Chinese and "
            f"{counts['en'] / counts.total():.0%} English, and a model learns one language. Pick it with "
            "--language zh or --language en (datasets.NAME.language); rows in the other are then left out"
        )
    stray: Language = "en" if counts["zh"] > counts["en"] else "zh"
    return f"training will leave out the descriptions in {NAMES[stray]}: {counts[stray]:,}" if counts[stray] else ""


def language_remark(items: Sequence[Item]) -> str:
    """What a user should know if the descriptions are not all in one language."""
    return _remark(_counts(items))


def catalog_language(items: Sequence[Item]) -> Language:
    """That of nearly all descriptions. Raises PoetError for a mix."""
    if _is_mix(counts := _counts(items)):
        raise PoetError(_remark(counts))
    return "zh" if counts["zh"] > counts["en"] else "en"


def in_language(items: Sequence[Item], language: Language) -> tuple[list[Item], list[DroppedRow]]:
    """The items with their descriptions in that language, and the rows of those that have only others."""
    kept: list[Item] = []
    dropped: list[DroppedRow] = []
    for item in items:
        wanted = [i for i, text in enumerate(item.descriptions) if language in _languages(text)]
        if item.descriptions and not wanted:
            dropped += item.drop("language", f"the description is not in {NAMES[language]}")
            continue
        if len(wanted) < len(item.descriptions):
            item.descriptions = [item.descriptions[i] for i in wanted]
            item.seg_labels = [item.seg_labels[i] for i in wanted] if item.seg_labels else ()
        kept.append(item)
    return kept, dropped


PRODUCTS_TO_LEARN_FROM = 1000


@dataclass(frozen=True)
class Curated:
    items: list[Item]
    dropped: list[DroppedRow]  # in the file's order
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


def curate(
    raw: Path,
    dataset: Dataset,
    traffic: Filter,
    shares: Split,
    memory: Path | None = None,
    release: Table | None = None,
) -> Curated:
    """For a data set's raw folder, which holds the catalogue and its media, or their manifest if they are on S3."""
    totals = (
        sum_exports(raw / TRAFFIC_FOLDER, dataset, dataset.traffic) if dataset.traffic and traffic.enabled else None
    )
    if release:
        items, dropped = gather_items(release, None, need_description=True)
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


def split_up(items: list[Item], dropped: list[DroppedRow], shares: Split, earlier: Mapping[str, str] = {}) -> Curated:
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


# What curating and extraction would keep of a catalogue, without a workspace.

log = logging.getLogger("poet")


def check(
    source: CatalogSource, dataset: Dataset, traffic: TrafficFilter | None, shares: Split, open_media: bool
) -> Curated:
    """With `open_media`, a frame of every file is decoded too, and the unread files of kept rows are logged."""
    table, finder = source.table, source.find_media
    items, dropped = gather_items(table, traffic, "description" in table.columns, finder)
    if dataset.language != "auto":
        items, foreign = in_language(items, dataset.language)
        dropped += foreign
    elif remark := language_remark(items):
        log.warning(remark)
    if not open_media:
        return split_up(items, dropped, shares)
    from poet.vision.frames import sample_frames

    def open_files(item: Item) -> tuple[str, list[str]]:
        """Why none of its files can be read, or else those that are left out."""
        try:
            frames = sample_frames([finder.locate(name) for name in item.media], len(item.media), size=32)
        except MediaError as error:
            return str(error), []
        return "", list(map(str, frames.unread))

    fill_digests(items, finder.local_folder, list_objects(n for item in items for n in item.media if is_remote(n)))
    curated = split_up(items, dropped, shares)
    with ThreadPoolExecutor() as pool:
        opening = pool.map(open_files, curated.items)
        opened = list(tqdm(opening, "opening media", len(curated.items), disable=None, leave=False))
    kept = []
    dropped = list(curated.dropped)
    for item, (fault, unread) in zip(curated.items, opened, strict=True):
        if fault:
            dropped += item.drop("media", fault)
            continue
        kept.append(item)
        if unread:
            log.warning("row %d, id %r is kept without %s", item.rows[0], item.id, " | ".join(unread))
    return Curated(kept, sorted(dropped, key=lambda row: row.row))
