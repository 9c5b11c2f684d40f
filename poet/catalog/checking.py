"""What curating and extraction would keep of a catalogue, without a workspace."""

from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm

from poet.catalog.curation import Curated, split_up
from poet.catalog.digests import fill_digests, list_objects
from poet.catalog.items import Item
from poet.catalog.rows import gather_items
from poet.catalog.source import Source
from poet.catalog.traffic import TrafficFilter
from poet.errors import MediaError
from poet.settings import Split
from poet.storage import is_remote


def check(source: Source, traffic: TrafficFilter | None, shares: Split, open_media: bool) -> Curated:
    """With `open_media`, a frame of every file is decoded too."""
    table, finder = source.table, source.find_media
    items, dropped = gather_items(table, traffic, "description" in table.columns, finder)
    if not open_media:
        return split_up(items, dropped, shares)
    from poet.vision.frames import sample_frames

    def fault(item: Item) -> str:
        try:
            sample_frames([finder.locate(name) for name in item.media], len(item.media), size=32)
        except MediaError as error:
            return str(error)
        return ""

    fill_digests(items, finder.local_folder, list_objects(n for item in items for n in item.media if is_remote(n)))
    curated = split_up(items, dropped, shares)
    with ThreadPoolExecutor() as pool:
        faults = tqdm(pool.map(fault, curated.items), "opening media", len(curated.items), disable=None, leave=False)
        checked = list(zip(curated.items, faults, strict=True))
    unreadable = [row for item, reason in checked if reason for row in item.drop("media", reason)]
    kept = [item for item, reason in checked if not reason]
    return Curated(kept, sorted(curated.dropped + unreadable, key=lambda row: row.row))
