"""What media files hold: a hash of a local file, and the size and ETag of one on S3."""

import posixpath
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from poet.catalog.items import Item
from poet.errors import PoetError
from poet.utils.files import check_format, file_digest, read_json_lines, write_json_lines
from poet.utils.storage import Location, is_remote, object_digest, on_s3

FORMAT = 1
MANIFEST_FILE = "s3-media.jsonl"
ITEMS_AT_ONCE = 4096


def list_objects(addresses: Iterable[str]) -> Iterator[dict[str, Any]]:
    """Those that exist, in order. No object is read."""
    by_folder = defaultdict(set)
    for address in addresses:
        by_folder[posixpath.dirname(address)].add(address)

    def listed(folder: str) -> list[dict[str, Any]]:
        with suppress(FileNotFoundError):
            found = {f"s3://{entry['name']}": entry for entry in on_s3(lambda s3: s3.ls(folder, True), folder)}
            wanted = sorted(name for name in by_folder[folder] & found.keys() if found[name]["type"] == "file")
            return [{"uri": name, "size": found[name]["size"], "ETag": found[name]["ETag"]} for name in wanted]
        return []

    with ThreadPoolExecutor(16) as pool:
        for entries in pool.map(listed, sorted(by_folder)):
            yield from entries


def write_manifest(folder: Path, objects: Iterable[dict[str, Any]]) -> None:
    write_json_lines(folder / MANIFEST_FILE, [{"format": FORMAT}, *objects])


def read_manifest(folder: Path) -> Iterator[dict[str, Any]]:
    if (path := folder / MANIFEST_FILE).exists():
        lines = read_json_lines(path)
        check_format(next(lines), FORMAT, path)
        yield from lines


def require_unchanged(files: Sequence[tuple[Location, str]]) -> None:
    """Features of a replaced object must not be kept under the digest of the old."""
    for file, pinned in files:
        if isinstance(file, str) and pinned:
            with suppress(FileNotFoundError):
                if object_digest(on_s3(lambda s3, name=file: s3.info(name), file)) != pinned:  # type: ignore[misc]
                    raise PoetError(f"{file} has changed since it was listed; run `poet update`")


def fill_digests(
    items: Sequence[Item], folder: Path, objects: Iterable[dict[str, Any]], memory: Path | None = None
) -> None:
    """A missing file gets "", and extraction reports it. `memory` spares files whose size and times are as before."""
    pinned = {entry["uri"]: object_digest(entry) for entry in objects}
    with closing(sqlite3.connect(memory or "", timeout=600)) as known, ThreadPoolExecutor() as pool:
        known.execute("CREATE TABLE IF NOT EXISTS files (name TEXT PRIMARY KEY, stamp TEXT, digest TEXT)")
        for start in range(0, len(items), ITEMS_AT_ONCE):
            some = items[start : start + ITEMS_AT_ONCE]
            local = _hashed({name for item in some for name in item.media if not is_remote(name)}, folder, known, pool)
            for item in some:
                item.digests = [local.get(name) or pinned.get(name, "") for name in item.media]


def _hashed(names: set[str], folder: Path, known: sqlite3.Connection, pool: ThreadPoolExecutor) -> dict[str, str]:
    digests, stale = {}, {}
    for name in names:
        with suppress(OSError, ValueError):
            status = (folder / name).stat()
            stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            if row := known.execute("SELECT digest FROM files WHERE name = ? AND stamp = ?", (name, stamp)).fetchone():
                digests[name] = row[0]
            else:
                stale[name] = stamp

    def content(name: str) -> str:
        with suppress(OSError):
            return file_digest(folder / name)
        return ""

    digests |= dict(zip(stale, pool.map(content, stale), strict=True))
    with known:
        fresh = [(name, stamp, digests[name]) for name, stamp in stale.items() if digests[name]]
        known.executemany("REPLACE INTO files VALUES (?, ?, ?)", fresh)
    return digests
