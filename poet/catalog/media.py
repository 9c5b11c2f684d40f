"""Where a catalogue's media files are, and what they hold."""

import posixpath
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from poet.catalog.items import Item
from poet.errors import PoetError
from poet.files import digest, file_digest

SYNTHETIC_MARK = "SYNTHETIC.txt"  # beside a catalogue, it has every score and caption labelled


def media_references(cell: Any) -> list[str]:
    names = cell if isinstance(cell, list | tuple) else re.split("[|｜]", str(cell))
    references = [name for name in (str(name).strip().replace("\\", "/") for name in names) if name]
    if not references:
        raise PoetError("media is empty")
    if remote := [name for name in references if "://" in name]:
        raise PoetError(f"media {remote[0]} is a URL; only files on this machine are read")
    return [posixpath.normpath(name) for name in references]


def stored_name(reference: str) -> str:
    """Where a file goes in a data set's raw folder, which must also hold those from outside it."""
    if not reference.startswith(("/", "../")):
        return reference
    folder, name = posixpath.split(reference)
    return f"_outside/{digest(folder)[:12]}/{name}"


def fill_digests(items: Sequence[Item], folder: Path) -> None:
    def content(name: str) -> str:
        try:
            return file_digest(folder / name)
        except OSError:
            return ""  # extraction reports it

    names = list({name for item in items for name in item.media})
    with ThreadPoolExecutor() as pool:
        digests = dict(zip(names, pool.map(content, names), strict=True))
    for item in items:
        item.digests = [digests[name] for name in item.media]
