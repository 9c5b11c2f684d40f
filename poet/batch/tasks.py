"""A catalogue's rows as work for a captioner, and what comes of each."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from poet.catalog.sheet import require_values
from poet.catalog.source import Source
from poet.catalog.table import identifier
from poet.catalog.texts import read_aspects, read_descriptions
from poet.errors import PoetError
from poet.files import digest
from poet.sheets import MAX_WORKBOOK_CELL, as_text
from poet.storage import Location
from poet.text.aspects import Aspect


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


def read_tasks(source: Source, for_workbook: bool = False) -> Iterator[tuple[int, Task | Outcome]]:
    """For every row that is not empty; one that cannot be captioned has its outcome already."""
    for number, cells in source.table.below_header():
        row = source.table.named(cells)
        try:
            require_values(row, ("id", "media", "aspects"))
            identifier(row.get("id", ""))  # one that was rounded would label the caption wrongly
            media = [source.find_media.locate(name) for name in source.find_media(row)]
            media = [place.absolute() if isinstance(place, Path) else place for place in media]
            aspects = read_aspects(row)
            read_descriptions(row)  # for its limit: the output is a catalogue too
            if for_workbook:
                _require_fit(source.table.header, cells)
            yield number, Task(int(number), media, aspects, digest(list(map(_stamp, media))))
        except PoetError as error:
            yield number, Outcome([], str(error))


def _require_fit(header: Sequence[Any], cells: Sequence[Any]) -> None:
    for name, cell in zip(header, cells, strict=False):
        if len(as_text(cell)) > MAX_WORKBOOK_CELL:
            raise PoetError(
                f"{name} is cut to the {MAX_WORKBOOK_CELL:,} characters that a workbook's cell holds; "
                "shorten it, or write .csv or .jsonl"
            )


def _stamp(place: Location) -> Any:
    with suppress(OSError, ValueError):
        status = os.stat(place)  # noqa: PTH116  (an address is no path)
        return status.st_size, status.st_mtime_ns
    return None
