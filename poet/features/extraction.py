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
from poet.vision.frames import Frames

PinnedFiles = Sequence[tuple[Location, str]]  # each with the digest that it must still have, or ""


def fill_cache(media: dict[str, PinnedFiles], folder: Path, cache: FeatureCache) -> dict[str, str]:
    """Extract each key's files with the extractor in `folder`, and put the features in the cache.

    Return the reason for each key that cannot be read. Raises PoetError if a pinned file has changed.
    """
    extractor = _load_extractor(folder, cache)
    clips = {}
    failed = {}
    for key, files in media.items():
        try:
            clips[key] = _read_clip(extractor, files)
        except MediaError as error:
            failed[key] = str(error)
    if not clips:
        return failed

    features = extractor.encode(list(clips.values()))
    for (key, frames), rows in zip(clips.items(), features, strict=True):
        if frames.unread:
            cache.save_unread(key, [(file.position, file.reason) for file in frames.unread])
        cache[key] = rows
    return failed


@lru_cache(maxsize=1)
def _load_extractor(folder: Path, _cache: FeatureCache) -> Extractor:
    """Load once for each worker. A worker outlives a stage, so the cache tells apart two extractors in one folder."""
    return Extractor(folder, select_device())


def _read_clip(extractor: Extractor, files: PinnedFiles) -> Frames:
    frames = extractor.read([location for location, _ in files])
    require_unchanged(files)
    for file in frames.unread:
        if file.is_access_error:
            # The key counts the file's content, so features without it would be reused once it is back.
            raise MediaError(f"{file}, though it was there when the catalogue was read; run `poet update`")
    return frames
