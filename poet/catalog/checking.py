"""What curating and extraction would keep of a catalogue, without a workspace."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tqdm import tqdm

from poet.catalog.curation import Curated, split_up
from poet.catalog.items import Item
from poet.catalog.media import fill_digests
from poet.catalog.rows import gather_items
from poet.catalog.table import Table
from poet.catalog.traffic import TrafficFilter
from poet.errors import MediaError
from poet.settings import Split


def check(table: Table, traffic: TrafficFilter | None, shares: Split, media_folder: Path | None) -> Curated:
    """With a `media_folder`, a frame of every file is decoded too."""
    items, dropped = gather_items(table, traffic, need_description="description" in table.headers)
    if media_folder is None:
        return split_up(items, dropped, shares)
    from poet.vision.frames import sample_frames

    def fault(item: Item) -> str:
        try:
            sample_frames([media_folder / name for name in item.media], len(item.media), size=32)
        except MediaError as error:
            return str(error)
        return ""

    fill_digests(items, media_folder)
    curated = split_up(items, dropped, shares)
    with ThreadPoolExecutor() as pool:
        faults = tqdm(pool.map(fault, curated.items), "opening media", len(curated.items), disable=None, leave=False)
        checked = list(zip(curated.items, faults, strict=True))
    unreadable = [row for item, reason in checked if reason for row in item.drop("media", reason)]
    kept = [item for item, reason in checked if not reason]
    return Curated(kept, sorted(curated.dropped + unreadable, key=lambda row: row.row))
