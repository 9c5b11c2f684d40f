"""How much video a data set holds."""

from collections.abc import Iterable
from pathlib import Path

import av

from poet.vision.video import open_container


def total_hours(paths: Iterable[Path]) -> float:
    """By the files' headers. Photos and unreadable files count for nothing."""
    ticks = 0
    for path in paths:
        try:
            with open_container(path) as container:
                ticks += container.duration or 0
        except av.FFmpegError:
            continue
    return ticks / av.time_base / 3600
