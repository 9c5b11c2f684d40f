"""Progress and the time left: as a bar on a terminal, and elsewhere as a line now and then."""

import io
import re
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 30
LINE_FORMAT = "{desc}: {n:,} of {total:,} ({percentage:.0f}%) in {elapsed}, about {remaining} left"


def progress(title: str, unit: str, total: int, items: Iterable[Any] | None = None, done: int = 0) -> "tqdm[Any]":
    """Return a tqdm for `total` units of work. In a log, work that ends before the first line is due leaves none."""
    if sys.stderr.isatty():
        return tqdm(items, title, total, leave=False, unit=unit, initial=done)
    return tqdm(
        items,
        title,
        total,
        leave=False,
        initial=done,
        file=_LogLines(),
        bar_format=LINE_FORMAT,
        delay=SECONDS_BETWEEN_LINES,
        mininterval=SECONDS_BETWEEN_LINES,
        miniters=1,
        position=0,
    )


def is_progress_line(line: str) -> bool:
    """Whether a line of a log is one that `progress` wrote."""
    return bool(re.search(r"\(\d+%\) in \S+, about \S+ left$", line))


class _LogLines(io.StringIO):
    """Prints each state of a bar as a whole line. tqdm's own carriage returns would hold it back in a pipe."""

    def write(self, text: str) -> int:
        if line := text.strip():
            print(line, file=sys.stderr, flush=True)
        return len(text)
