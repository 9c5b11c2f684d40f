"""Links are the media that a catalogue names and that is no file yet: web addresses, and a workbook's own pictures.

A raw folder holds a copy of each, and a manifest that says which is whose. So the pipeline needs no network.
"""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self
from urllib.parse import unquote
from zipfile import ZipInfo

from poet.utils.files import check_format, read_json_lines, write_json_lines

LINKED_FOLDER = "_linked"  # in a raw folder: the copies
LINKS_FILE = "linked-media.jsonl"  # in a raw folder: the manifest
LINKS_FORMAT = 1
EMBEDDED_PREFIX = "embedded:"  # starts the name of a picture within a workbook

_URL_START = re.compile("https?://", re.IGNORECASE)
_BETWEEN_URLS = re.compile(r"(?<![\s,;，；、])[\s,;，；、]+(?=https?://)", re.IGNORECASE)


@dataclass(frozen=True)
class LocalCopy:
    """A link's file, and what its server knows that version by."""

    file: str  # its name includes a digest of its content
    etag: str = ""
    last_modified: str = ""

    def moved_to(self, folder: Path | str) -> Self:
        """Return the record of the same file in another folder."""
        return replace(self, file=posixpath.join(folder, posixpath.basename(self.file)))


def is_url(name: str) -> bool:
    """Return whether a name is an http or https address."""
    return _URL_START.match(name) is not None


def is_link(name: str) -> bool:
    """Return whether a name is a web address, or stands for a picture within a workbook."""
    return name.startswith(EMBEDDED_PREFIX) or is_url(name)


def embedded_name(member: ZipInfo) -> str:
    """Return the link to a picture in a workbook. It follows the content, as a spreadsheet renames its pictures."""
    suffix = re.sub(r"[^.\w]", "", posixpath.splitext(member.filename)[1].lower())
    return f"{EMBEDDED_PREFIX}{member.CRC:08x}-{member.file_size}{suffix}"


def split_urls(text: str) -> list[str]:
    """Return the addresses in a list that is joined by commas, semicolons or white space."""
    return _BETWEEN_URLS.split(text)


def link_path(name: str) -> str:
    """Return a URL as the path that a downloader would give its file. Any other name stays as it is."""
    if not is_url(name):
        return name
    without_query = re.split("[?#]", name, maxsplit=1)[0]
    return unquote(without_query.partition("://")[2])


def read_copies(raw: Path) -> dict[str, LocalCopy]:
    """Return the copy of each link that a raw folder has recorded, with paths within that folder."""
    path = raw / LINKS_FILE
    if not path.exists():
        return {}
    lines = read_json_lines(path)
    check_format(next(lines), LINKS_FORMAT, path)
    return {line.pop("link"): LocalCopy(**line) for line in lines}


def write_copies(raw: Path, copies: Mapping[str, LocalCopy]) -> None:
    """Record the copies in a raw folder."""
    lines = [{"link": link, **asdict(copies[link])} for link in sorted(copies)]
    write_json_lines(raw / LINKS_FILE, [{"format": LINKS_FORMAT}, *lines])
