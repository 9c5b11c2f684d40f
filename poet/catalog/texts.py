"""A row's descriptions and aspects as plain text, within the limits on their size."""

import re
from itertools import chain
from typing import Any

from poet.catalog.table import cell_text
from poet.errors import PoetError
from poet.text.aspects import Aspect, parse_aspects
from poet.text.plain import is_null, plain_text

MAX_WRITTEN = 200_000  # characters before markup is removed, so that a huge cell is refused without being parsed
MAX_DESCRIPTION = 5_000
MAX_ASPECTS = 1_000
MAX_ASPECT_TEXT = 20_000  # of all of a row's aspects together

_CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f\u200b\ufeff]")  # a model would learn these as words


def read_descriptions(row: dict[str, Any]) -> list[str]:
    """One for each entry of the cell, and "" for a missing one. Raises PoetError for one that is too long."""
    cell = row.get("description")
    return list(map(_description, cell if isinstance(cell, list) else [cell]))


def _description(cell: Any) -> str:
    if is_null(cell):
        return ""
    text = cell_text(cell)
    if len(text) <= MAX_WRITTEN:
        text = " ".join(_CONTROL.sub(" ", plain_text(text)).split())
    if len(text) > MAX_DESCRIPTION:
        raise PoetError(f"description has {len(text):,} characters; the limit is {MAX_DESCRIPTION:,}")
    return text


def read_aspects(row: dict[str, Any]) -> list[Aspect]:
    """Raises PoetError if there are too many, or they are too long."""
    cell = row.get("aspects")
    if cell is None:
        return []
    written = cell if isinstance(cell, list | dict) else cell_text(cell)
    if len(str(written)) > MAX_WRITTEN:
        raise PoetError(f"the aspects have {len(str(written)):,} characters; the limit is {MAX_ASPECT_TEXT:,}")
    aspects = parse_aspects(written)
    if len(aspects) > MAX_ASPECTS:
        raise PoetError(f"there are {len(aspects):,} aspects; the limit is {MAX_ASPECTS:,}")
    length = len("".join(chain.from_iterable(aspects)))
    if length > MAX_ASPECT_TEXT:
        raise PoetError(f"the aspects have {length:,} characters; the limit is {MAX_ASPECT_TEXT:,}")
    return aspects
