"""How much video a data set holds."""

from collections.abc import Sequence
from pathlib import Path

import av

from poet.vision.video import open_container

FILES_SAMPLED = 1000


def total_hours(folder: Path, names: Sequence[str]) -> float:
    """By the headers of an even sample of the files. Photos and unreadable files count for nothing."""
    ticks, sample = 0, names[:: len(names) // FILES_SAMPLED + 1]
    for name in sample:
        try:
            with open_container(folder / name) as container:
                ticks += container.duration or 0
        except av.FFmpegError:
            continue
    return ticks * len(names) / max(1, len(sample)) / av.time_base / 3600
