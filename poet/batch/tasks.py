"""A catalogue's rows as work for a captioner, and what comes of each."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from poet.catalog.source import Source
from poet.catalog.table import identifier
from poet.errors import PoetError
from poet.files import digest
from poet.storage import Location
from poet.text.aspects import Aspect, parse_aspects


class Task(NamedTuple):
    row: int
    media: list[Location]
    aspects: list[Aspect]
    stamp: str  # of its local files' sizes and times, so that a replaced clip is captioned again


class Outcome(NamedTuple):
    captions: list[str]
    error: str = ""
    unused_aspects: list[str] = []  # noqa: RUF012
    unread_media: list[str] = []  # noqa: RUF012


def read_tasks(source: Source) -> Iterator[tuple[int, Task | Outcome]]:
    """For every row that is not empty; one that cannot be captioned has its outcome already."""
    for number, cells in source.table.below_header():
        row = source.table.named(cells)
        try:
            identifier(row.get("id", ""))  # one that was rounded would label the caption wrongly
            media = [source.find_media.locate(name) for name in source.find_media(row)]
            media = [place.absolute() if isinstance(place, Path) else place for place in media]
            yield number, Task(number, media, parse_aspects(row.get("aspects")), digest(list(map(_stamp, media))))
        except PoetError as error:
            yield number, Outcome([], str(error))


def _stamp(place: Location) -> Any:
    with suppress(OSError, ValueError):
        status = os.stat(place)  # noqa: PTH116  (an address is no path)
        return status.st_size, status.st_mtime_ns
    return None
