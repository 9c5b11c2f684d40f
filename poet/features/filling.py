"""What an extraction worker does with its share of the media."""

from functools import lru_cache
from pathlib import Path

from poet.errors import MediaError
from poet.features.cache import FeatureCache
from poet.hardware import best_device
from poet.vision.extractor import Extractor


@lru_cache(maxsize=1)
def _extractor(folder: Path, cache: FeatureCache) -> Extractor:
    """A worker outlives a stage. The cache's name tells one extractor from the next in the same folder."""
    return Extractor(folder, best_device())


def fill_cache(media: dict[str, list[Path]], folder: Path, cache: FeatureCache) -> dict[str, str]:
    """Gives the reason for each key whose media cannot be read."""
    extractor, clips, failed = _extractor(folder, cache), {}, {}
    for key, paths in media.items():
        try:
            clips[key] = extractor.read(paths)
        except MediaError as error:
            failed[key] = str(error)
    for key, rows in zip(clips, extractor.encode(list(clips.values())) if clips else [], strict=True):
        cache[key] = rows
    return failed
