"""Features that came ready-made, as two .npy files for each item: its frames and its parts."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from poet.errors import MediaError
from poet.features.store import FeatureCache, FeatureLayout, Features
from poet.utils.storage import Location
from poet.vision.spec import ExtractorSpec

NEEDS_FEATURE_FILES = (
    "this model was trained on released features, whose extractor is not public, so it cannot read videos or "
    "photos; give it an item's two feature files: FRAMES.npy PARTS.npy"
)


def read_released(paths: Sequence[Location], expected: FeatureLayout | None = None) -> tuple[Features, FeatureLayout]:
    """Return one item's features and their layout.

    Raises MediaError unless the paths are two arrays that fit each other, the expected layout and half precision.
    """
    if [Path(path).suffix for path in paths] != [".npy", ".npy"]:
        raise MediaError(NEEDS_FEATURE_FILES)
    name = Path(paths[0]).name
    try:
        frames = np.load(paths[0], allow_pickle=False)
        parts = np.load(paths[1], allow_pickle=False)
        if frames.ndim != 2 or parts.ndim != 3 or not 0 < len(frames) == len(parts):
            raise ValueError(f"the shapes {frames.shape} and {parts.shape} are not [F, D] and [F, parts, D]")
        with np.errstate(over="ignore"):  # an overflow is reported below
            rows = np.concatenate([frames, parts.reshape(len(parts), -1)], 1).astype(np.float16)
    except (OSError, ValueError, EOFError) as error:
        raise MediaError(f"{name}: {error}") from None

    layout = FeatureLayout(frame_dim=frames.shape[1], parts=parts.shape[1], part_dim=parts.shape[2])
    if expected is not None and layout != expected:
        raise MediaError(f"{name}: has {layout}, where {expected} is expected")
    if not np.isfinite(rows).all():
        raise MediaError(f"{name}: holds NaN, or values beyond half precision")
    return rows, layout


def describe_release(media: Sequence[Sequence[Location]]) -> ExtractorSpec:
    """Return a spec with the commonest layout among these items. Raises MediaError if none can be read."""
    layouts = []
    reason = "there is no training item"
    for paths in media:
        try:
            _, layout = read_released(paths)
        except MediaError as error:
            reason = str(error)
        else:
            layouts.append(layout)
    if not layouts:
        raise MediaError(f"no released features can be read: {reason}")
    commonest = max(layouts, key=layouts.count)
    return ExtractorSpec(method="released", dim=commonest.frame_dim, parts=commonest.parts, part_dim=commonest.part_dim)


def copy_into_cache(media: dict[str, list[Location]], layout: FeatureLayout, cache: FeatureCache) -> dict[str, str]:
    """Put each key's features in the cache. Return the reason for each key whose files cannot be used."""
    failed = {}
    for key, paths in media.items():
        try:
            rows, _ = read_released(paths, layout)
        except MediaError as error:
            failed[key] = str(error)
        else:
            cache[key] = rows
    return failed
