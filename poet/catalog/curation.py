"""Curation turns a catalogue into the items worth learning from, in one language and in three splits.

`curate` does it for a workspace's data set. `check` previews it for a catalogue that has no workspace yet.
"""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from poet.catalog.column_corrections import corrections_for
from poet.catalog.digests import fill_digests, list_objects, read_manifest
from poet.catalog.drafts import drafts_for_training
from poet.catalog.items import SPLITS, DroppedRow, Item
from poet.catalog.links import read_copies
from poet.catalog.media_finder import MediaFinder
from poet.catalog.rows import gather_items
from poet.catalog.source import CLIPS_FOLDER, CatalogSource, read_catalog, stored_name
from poet.catalog.splits import assign_splits, earlier_splits, follow_splits
from poet.catalog.table import Table
from poet.catalog.traffic import TrafficFilter, TrafficTotals
from poet.catalog.traffic_exports import TRAFFIC_FOLDER, sum_exports
from poet.errors import MediaError, PoetError
from poet.settings import Dataset, Filter, Language, Split
from poet.text.segmentation import has_chinese, language_of
from poet.utils.progress import progress
from poet.utils.storage import is_remote, parent

MIN_TRAINING_ITEMS = 2
PRODUCTS_TO_LEARN_FROM = 1000
PROBE_FRAME_SIZE = 32  # pixels; `check` only needs to know that a frame decodes

LANGUAGE_NAMES: dict[Language, str] = {"zh": "Chinese", "en": "English"}
# A second language makes a mix when it has both this share and this number of the descriptions.
# Fewer are strays, such as a title that is only a brand and a model.
MIN_SHARE_OF_A_MIX = 0.1
MIN_COUNT_OF_A_MIX = 2

log = logging.getLogger("poet")


@dataclass(frozen=True)
class CurationResult:
    """The items that curation kept, and the rows that it dropped."""

    items: list[Item]
    dropped: list[DroppedRow]  # in the file's order
    traffic: TrafficTotals | None = None
    language: Language = "zh"  # only `curate` sets it
    undescribed: Sequence[Item] = ()  # only `check` sets it: an export's products that are yet to be described

    def unmatched_traffic(self) -> list[str]:
        """Return the ids that the traffic exports have, and the catalogue does not."""
        if not self.traffic:
            return []
        catalog_ids = {item.id for item in self.items} | {row.id for row in self.dropped}
        return sorted(self.traffic.by_id.keys() - catalog_ids)

    def funnel(self) -> dict[str, dict[str, int]]:
        """Count the kept and dropped rows, the dropped rows of each kind, and the items of each split."""
        splits = Counter(item.split for item in self.items)
        return {
            "rows": {"kept": sum(len(item.rows) for item in self.items), "dropped": len(self.dropped)},
            "dropped": dict(Counter(row.kind for row in self.dropped).most_common()),
            "items": {split: splits[split] for split in SPLITS},
        }

    def summary(self) -> str:
        """Return the funnel as one line of text."""
        funnel = self.funnel()
        rows = funnel["rows"]
        splits = ", ".join(f"{split} {count:,}" for split, count in funnel["items"].items())
        reasons = ", ".join(f"{kind} {count:,}" for kind, count in funnel["dropped"].items())
        kept = f"kept {rows['kept']:,} of {sum(rows.values()):,} rows as {len(self.items):,} items ({splits})"
        return f"{kept}; dropped: {reasons}" if reasons else kept

    def notes(self) -> list[str]:
        """Return what a user should know about the items that are kept."""
        total = len(self.items)
        notes = []
        if count := sum(not item.media for item in self.items):
            notes.append(f"{count:,} of {total:,} items have no media, and are learned from their aspects alone.")
        if drafts := self.drafts():
            notes.append(
                f"{sum(drafts.values()):,} of {total:,} items have model-written text "
                f"({', '.join(f'{split} {count:,}' for split, count in drafts.items())}). "
                "Once you have checked a draft, put `yes` in a column `reviewed`, or write a `description`."
            )
        return notes

    def drafts(self) -> dict[str, int]:
        """Count the items with model-written text, for each split that has any."""
        counts = Counter(item.split for item in self.items if item.is_model_written)
        return {split: counts[split] for split in SPLITS if counts[split]}

    def outlook(self) -> str:
        """Return what a shop can expect from training on these items."""
        counts = self.funnel()["items"]
        held_out = counts["val"] + counts["test"]
        if counts["train"] < MIN_TRAINING_ITEMS or not held_out:
            return "These products are too few to train on, as some must be held out for validation and test."
        return outlook(counts["train"])


def curate(
    raw: Path,
    dataset: Dataset,
    traffic: Filter,
    shares: Split,
    memory: Path | None = None,
    release: Table | None = None,
    placed: Sequence[Item] = (),
) -> CurationResult:
    """Read, filter and split a data set. Raises PoetError for a fault in the catalogue as a whole.

    `raw` is its raw folder, which holds the catalogue and its media, or their manifest if they are on S3.
    `memory` is a database of file digests, kept between runs.
    `release` holds the rows of a published data set. They take the catalogue's place, and are not filtered.
    `placed` holds the items of the catalogue's earlier columns, whose splits this one follows.
    """
    totals = None
    if release:
        items, dropped = gather_items(release, traffic=None, need_description=True)
    else:
        catalog = read_catalog(raw / dataset.catalog, dataset)
        table = corrections_for(raw, dataset).applied_to(catalog)
        if dataset.traffic and traffic.enabled:
            totals = sum_exports(raw / TRAFFIC_FOLDER, dataset, dataset.traffic, table)
        traffic_filter = TrafficFilter.for_table(table, traffic, dataset.ctr_unit, totals)
        finder = _raw_media_finder(raw, dataset, catalog)
        items, dropped = gather_items(table, traffic_filter, need_description=True, find_media=finder)

    for item in items:
        item.media[:] = map(stored_name, item.media)
    fill_digests(items, raw, read_manifest(raw), memory)

    language = catalog_language(items) if dataset.language == "auto" else dataset.language
    if not dataset.release:  # a release keeps every row, so that its counts stay those of its paper
        items, foreign = keep_language(items, language)
        dropped += foreign

    if placed:
        follow_splits(items, placed)
    curated = split_items(items, dropped, shares, earlier_splits(raw, shares.model_dump()))
    return replace(curated, traffic=totals, language=language)


def check(
    source: CatalogSource,
    dataset: Dataset,
    traffic: TrafficFilter | None,
    shares: Callable[[list[Item]], Split],
    open_media: bool,
) -> CurationResult:
    """Return what curation would keep of a catalogue, which may have no descriptions yet.

    A mix of languages is logged, not refused. With `open_media`, a frame of every file is decoded too,
    so the result also leaves out what feature extraction would.
    """
    finder = source.find_media
    table = source.table
    items, dropped = gather_items(table, traffic, table.has_texts and not table.export, find_media=finder)
    undescribed = [item for item in items if table.has_texts and not item.descriptions]
    if undescribed:
        items = [item for item in items if item.descriptions]

    if dataset.language != "auto":
        items, foreign = keep_language(items, dataset.language)
        dropped += foreign
    elif warning := _language_warning(_count_languages(items)):
        log.warning(warning)

    if open_media:
        remote_files = (name for item in items for name in item.media if is_remote(name))
        fill_digests(items, finder.local_folder, list_objects(remote_files))
    curated = split_items(items, dropped, shares(items))
    return replace(_drop_unreadable(curated, finder) if open_media else curated, undescribed=undescribed)


def split_items(
    items: list[Item], dropped: list[DroppedRow], shares: Split, earlier: Mapping[str, str] | None = None
) -> CurationResult:
    """Give each item a split, and add those that would leak between splits to the dropped rows.

    Items without media, and then new drafts, are dealt last. So they move no other, and drafts can go to training.
    """
    earlier = earlier or {}
    others: list[Item] = []
    drafts: list[Item] = []
    for item in sorted(items, key=lambda item: not item.media):
        is_new_draft = item.is_model_written and not item.split and item.id not in earlier
        (drafts if is_new_draft else others).append(item)

    dealt, twins = assign_splits(others, shares, earlier)
    if drafts:
        for_training = {item.id: "train" for item in drafts_for_training(drafts, dealt)}
        _, twin_drafts = assign_splits(dealt + drafts, shares, for_training)
        twins += twin_drafts
    twin_ids = {row.id for row in twins}
    return CurationResult([item for item in items if item.id not in twin_ids], _in_file_order(dropped + twins))


def require_every_split(items: list[Item], advice: str) -> None:
    """Raise PoetError, ending in `advice`, if a split has no item."""
    for split in SPLITS:
        if not any(item.split == split for item in items):
            raise PoetError(f"the {split} split is empty; {advice}")


def outlook(training_items: int) -> str:
    """Return what a shop can expect from this many described products."""
    if training_items < PRODUCTS_TO_LEARN_FROM:
        return (
            f"{training_items:,} products to train on are seldom enough to learn to write from nothing; that takes "
            f"about {PRODUCTS_TO_LEARN_FROM:,}. Expect drafts that follow the descriptions of similar products. "
            "They can state details of those products, so read each one."
        )
    return (
        f"{training_items:,} products to train on are enough to learn descriptions that follow a pattern. "
        "Freer text takes more, and until then the champion may be a look-up of similar products' descriptions."
    )


def catalog_language(items: Sequence[Item]) -> Language:
    """Return the language of nearly all descriptions. Raises PoetError for a mix.

    A data set has one language, because a model and its scores have one way to cut text into words.
    """
    counts = _count_languages(items)
    if _is_mix(counts):
        raise PoetError(_language_warning(counts))
    return _main_language(counts)


def keep_language(items: Sequence[Item], language: Language) -> tuple[list[Item], list[DroppedRow]]:
    """Remove the items' descriptions in other languages. Return the kept items, and the rows that lost them all."""
    kept: list[Item] = []
    dropped: list[DroppedRow] = []
    for item in items:
        wanted = [i for i, text in enumerate(item.descriptions) if language in _possible_languages(text)]
        if item.descriptions and not wanted:
            dropped += item.drop("language", f"the description is not in {LANGUAGE_NAMES[language]}")
            continue
        if len(wanted) < len(item.descriptions):
            item.descriptions = [item.descriptions[i] for i in wanted]
            item.seg_labels = [item.seg_labels[i] for i in wanted] if item.seg_labels else ()
        kept.append(item)
    return kept, dropped


def _possible_languages(text: str) -> tuple[Language, ...]:
    if language_of(text) == "zh":
        return ("zh",)
    # Latin words with a few Chinese characters fit both: they may be a model's name, or name a Chinese brand.
    return ("zh", "en") if has_chinese(text) else ("en",)


def _count_languages(items: Sequence[Item]) -> Counter[Language]:
    """Count the descriptions that can be in only one language."""
    texts = (text for item in items for text in item.descriptions)
    return Counter(languages[0] for languages in map(_possible_languages, texts) if len(languages) == 1)


def _main_language(counts: Counter[Language]) -> Language:
    return "zh" if counts["zh"] > counts["en"] else "en"


def _is_mix(counts: Counter[Language]) -> bool:
    threshold = max(MIN_COUNT_OF_A_MIX, MIN_SHARE_OF_A_MIX * counts.total())
    return min(counts["zh"], counts["en"]) >= threshold


def _language_warning(counts: Counter[Language]) -> str:
    """Return what a user should know, or "" if all descriptions are in one language."""
    if _is_mix(counts):
        return (
            f"{counts['zh'] / counts.total():.0%} of the descriptions are Chinese and "
            f"{counts['en'] / counts.total():.0%} English, and a model learns one language. Pick it with "
            "--language zh or --language en (datasets.NAME.language); rows in the other are then left out"
        )
    stray: Language = "en" if _main_language(counts) == "zh" else "zh"
    if not counts[stray]:
        return ""
    return f"training will leave out the descriptions in {LANGUAGE_NAMES[stray]}: {counts[stray]:,}"


def _raw_media_finder(raw: Path, dataset: Dataset, catalog: Table) -> MediaFinder:
    """Return the finder for an imported catalogue. Its media was copied to `raw`, unless that is on S3."""
    copies = read_copies(raw)
    if dataset.clips:
        return MediaFinder(raw, Path(CLIPS_FOLDER), needs_clip="media" not in catalog.standard_columns, copies=copies)
    if dataset.source and is_remote(dataset.source):
        return MediaFinder(parent(dataset.source), copies=copies)
    return MediaFinder(raw, copies=copies)


def _drop_unreadable(curated: CurationResult, finder: MediaFinder) -> CurationResult:
    """Drop the items that have no readable file, and log the unread files of the others."""
    with ThreadPoolExecutor() as pool:
        probing = pool.map(partial(_probe_media, finder=finder), curated.items)
        results = list(progress("opening media", "item", len(curated.items), probing))

    kept = []
    dropped = list(curated.dropped)
    for item, (fault, unread) in zip(curated.items, results, strict=True):
        if fault:
            dropped += item.drop("media", fault)
            continue
        kept.append(item)
        if unread:
            log.warning("row %s, id %r is kept without %s", item.rows[0], item.id, " | ".join(unread))
    return CurationResult(kept, _in_file_order(dropped))


def _probe_media(item: Item, finder: MediaFinder) -> tuple[str, list[str]]:
    """Return why none of the item's files can be read, or else "" and the files that are left out."""
    from poet.vision.frames import sample_frames

    try:
        files = [finder.locate(name) for name in item.media]
        frames = sample_frames(files, len(files), size=PROBE_FRAME_SIZE)
    except MediaError as error:
        return str(error), []
    return "", list(map(str, frames.unread))


def _in_file_order(dropped: list[DroppedRow]) -> list[DroppedRow]:
    return sorted(dropped, key=lambda row: row.row)
