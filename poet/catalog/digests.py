"""Digests that stand for a media file's content: a hash of a local file, or the size and ETag of an object on S3."""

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
from poet.utils.storage import Location, call_s3, is_remote, object_digest

MANIFEST_FILE = "s3-media.jsonl"  # in a raw folder: the objects on S3, as they were when the catalogue was imported
MANIFEST_FORMAT = 1
ITEMS_PER_BATCH = 4096
LISTING_THREADS = 16
CACHE_LOCK_SECONDS = 600

S3Object = dict[str, Any]  # its `uri`, `size` and `ETag`


def fill_digests(items: Sequence[Item], folder: Path, objects: Iterable[S3Object], memory: Path | None = None) -> None:
    """Set each item's `digests`, from the local files in `folder` and the listed S3 `objects`.

    A missing file gets "", and feature extraction reports it.
    `memory` is an SQLite cache, which spares hashing a file whose size and times are as before.
    """
    remote = {entry["uri"]: object_digest(entry) for entry in objects}
    database = memory or ""  # for "", SQLite makes a temporary one
    with closing(sqlite3.connect(database, timeout=CACHE_LOCK_SECONDS)) as cache, ThreadPoolExecutor() as pool:
        cache.execute("CREATE TABLE IF NOT EXISTS files (name TEXT PRIMARY KEY, stamp TEXT, digest TEXT)")
        for start in range(0, len(items), ITEMS_PER_BATCH):
            batch = items[start : start + ITEMS_PER_BATCH]
            names = {name for item in batch for name in item.media if not is_remote(name)}
            local = _local_digests(names, folder, cache, pool)
            for item in batch:
                item.digests = [local.get(name) or remote.get(name, "") for name in item.media]


def list_objects(addresses: Iterable[str]) -> Iterator[S3Object]:
    """Yield the objects that exist at these s3:// addresses, sorted by folder and name. No object is read."""
    by_folder = defaultdict(set)
    for address in addresses:
        by_folder[posixpath.dirname(address)].add(address)

    with ThreadPoolExecutor(LISTING_THREADS) as pool:
        for objects in pool.map(lambda folder: _list_folder(folder, by_folder[folder]), sorted(by_folder)):
            yield from objects


def write_manifest(folder: Path, objects: Iterable[S3Object]) -> None:
    """Record the objects in a raw folder."""
    write_json_lines(folder / MANIFEST_FILE, [{"format": MANIFEST_FORMAT}, *objects])


def read_manifest(folder: Path) -> Iterator[S3Object]:
    """Yield the objects that a raw folder has recorded, if any."""
    path = folder / MANIFEST_FILE
    if path.exists():
        lines = read_json_lines(path)
        check_format(next(lines), MANIFEST_FORMAT, path)
        yield from lines


def require_unchanged(files: Sequence[tuple[Location, str]]) -> None:
    """Raise PoetError if an object on S3 no longer has the digest that it is paired with.

    The features of a replaced object must not be kept under the digest of the old one.
    """
    for file, expected in files:
        if isinstance(file, str) and expected:
            with suppress(FileNotFoundError):
                if _remote_digest(file) != expected:
                    raise PoetError(f"{file} has changed since it was listed; run `poet update`")


def _remote_digest(address: str) -> str:
    return object_digest(call_s3(lambda s3: s3.info(address), address))


def _list_folder(folder: str, wanted: set[str]) -> list[S3Object]:
    try:
        entries = call_s3(lambda s3: s3.ls(folder, detail=True), folder)
    except FileNotFoundError:
        return []
    by_uri = {f"s3://{entry['name']}": entry for entry in entries}
    uris = sorted(uri for uri in wanted & by_uri.keys() if by_uri[uri]["type"] == "file")
    return [{"uri": uri, "size": by_uri[uri]["size"], "ETag": by_uri[uri]["ETag"]} for uri in uris]


def _local_digests(
    names: set[str], folder: Path, cache: sqlite3.Connection, pool: ThreadPoolExecutor
) -> dict[str, str]:
    """Return the digests of the files that exist. Those that the cache lacks are hashed and added to it."""
    digests = {}
    stale_stamps = {}
    for name in names:
        with suppress(OSError, ValueError):
            status = (folder / name).stat()
            stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            cached = cache.execute("SELECT digest FROM files WHERE name = ? AND stamp = ?", (name, stamp)).fetchone()
            if cached:
                digests[name] = cached[0]
            else:
                stale_stamps[name] = stamp

    def hash_file(name: str) -> str:
        try:
            return file_digest(folder / name)
        except OSError:
            return ""

    digests.update(zip(stale_stamps, pool.map(hash_file, stale_stamps), strict=True))
    fresh = [(name, stamp, digests[name]) for name, stamp in stale_stamps.items() if digests[name]]
    with cache:
        cache.executemany("REPLACE INTO files VALUES (?, ?, ?)", fresh)
    return digests
