"""Features that came ready-made, as two .npy files for each item."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from poet.errors import MediaError
from poet.features.store import FeatureCache, FeatureLayout, Features
from poet.utils.storage import Location
from poet.vision.spec import ExtractorSpec

REFUSAL = (
    "this model was trained on released features, whose extractor is not public, so it cannot read videos or "
    "photos; give it an item's two feature files: FRAMES.npy PARTS.npy"
)


def read_released(paths: Sequence[Location], expected: FeatureLayout | None = None) -> tuple[Features, FeatureLayout]:
    if [Path(path).suffix for path in paths] != [".npy", ".npy"]:
        raise MediaError(REFUSAL)
    name = Path(paths[0]).name
    try:
        frames, parts = (np.load(path, allow_pickle=False) for path in paths)
        if (frames.ndim, parts.ndim) != (2, 3) or not 0 < len(frames) == len(parts):
            raise ValueError(f"the shapes {frames.shape} and {parts.shape} are not [F, D] and [F, parts, D]")
        with np.errstate(over="ignore"):
            rows = np.concatenate([frames, parts.reshape(len(parts), -1)], 1).astype(np.float16)
    except (OSError, ValueError, EOFError) as error:
        raise MediaError(f"{name}: {error}") from None
    layout = FeatureLayout(frames.shape[1], *parts.shape[1:])
    if expected not in (None, layout):
        raise MediaError(f"{name}: has {layout}, where {expected} is expected")
    if not np.isfinite(rows).all():
        raise MediaError(f"{name}: holds NaN, or values beyond half precision")
    return rows, layout


def describe_release(media: Sequence[Sequence[Location]]) -> ExtractorSpec:
    """From the commonest layout among these items."""
    layouts, fault = [], "there is no training item"
    for paths in media:
        try:
            layouts.append(read_released(paths)[1])
        except MediaError as error:
            fault = str(error)
    if not layouts:
        raise MediaError(f"no released features can be read: {fault}")
    layout = max(layouts, key=layouts.count)
    return ExtractorSpec(method="released", dim=layout.frame_dim, parts=layout.parts, part_dim=layout.part_dim)


def copy_into_cache(media: dict[str, list[Location]], layout: FeatureLayout, cache: FeatureCache) -> dict[str, str]:
    """Gives the reason for each key whose files cannot be used."""
    failed = {}
    for key, paths in media.items():
        try:
            cache[key] = read_released(paths, layout)[0]
        except MediaError as error:
            failed[key] = str(error)
    return failed
