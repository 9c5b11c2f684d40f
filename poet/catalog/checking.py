"""What curating and extraction would keep of a catalogue, without a workspace."""

import logging
from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm

from poet.catalog.curation import Curated, split_up
from poet.catalog.digests import fill_digests, list_objects
from poet.catalog.items import Item
from poet.catalog.languages import in_language, language_remark
from poet.catalog.rows import gather_items
from poet.catalog.source import Source
from poet.catalog.traffic import TrafficFilter
from poet.errors import MediaError
from poet.settings import Dataset, Split
from poet.storage import is_remote

log = logging.getLogger("poet")


def check(source: Source, dataset: Dataset, traffic: TrafficFilter | None, shares: Split, open_media: bool) -> Curated:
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
