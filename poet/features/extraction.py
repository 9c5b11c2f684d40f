"""What an extraction worker does with its share of the media."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from poet.catalog.digests import require_unchanged
from poet.errors import MediaError
from poet.features.store import FeatureCache
from poet.utils.devices import select_device
from poet.utils.storage import Location
from poet.vision.extractor import Extractor


@lru_cache(maxsize=1)
def _extractor(folder: Path, cache: FeatureCache) -> Extractor:
    """A worker outlives a stage. The cache's name tells one extractor from the next in the same folder."""
    return Extractor(folder, select_device())


def fill_cache(media: dict[str, Sequence[tuple[Location, str]]], folder: Path, cache: FeatureCache) -> dict[str, str]:
    """For files with their pinned digests, if they have any. Gives the reason for each key that cannot be read."""
    extractor, clips, failed = _extractor(folder, cache), {}, {}
    for key, files in media.items():
        try:
            frames = extractor.read([file for file, _ in files])
        except MediaError as error:
            failed[key] = str(error)
            continue
        require_unchanged(files)
        if lost := [file for file in frames.unread if file.is_access_error]:
            # The key counts their content, so features without them would be reused once they are back.
            failed[key] = f"{lost[0]}, though it was there when the catalogue was read; run `poet update`"
        else:
            clips[key] = frames
    for key, rows in zip(clips, extractor.encode(list(clips.values())) if clips else [], strict=True):
        if unread := clips[key].unread:
            cache.save_unread(key, [(file.position, file.reason) for file in unread])
        cache[key] = rows
    return failed
