"""The one step that gives a catalogue's links their files. Commands take it; no pipeline stage and no server does."""

import logging
import shutil
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from zipfile import BadZipFile, ZipFile, ZipInfo, is_zipfile

from poet.catalog.links import LocalCopy, embedded_name, is_url
from poet.catalog.media_cache import MAX_MEGABYTES, TOO_LARGE, CacheEntry, CacheRecord, cache_folder
from poet.catalog.source import CatalogSource
from poet.errors import MediaError

FRESH_SECONDS = 3600  # so that `check`, `init` and `caption` in one sitting ask a server only once
REASONS_SHOWN = 10

log = logging.getLogger("poet")


def with_local_media(
    source: CatalogSource,
    allow_hosts: Collection[str] = (),
    *,
    known: Mapping[str, LocalCopy] | None = None,
    max_age: float = FRESH_SECONDS,
    tell: Callable[[str], None] = log.warning,
) -> CatalogSource:
    """Return the source with a local file for each link in its table's rows, and `tell` of those that have none.

    URLs are downloaded, and a workbook's pictures are unpacked, into the cache. Narrow the table first to fetch less.
    `known` has a workspace's copies. A cached copy is confirmed with its server once it is `max_age` seconds old.
    """
    known = known or {}
    links = source.links()
    urls = list(filter(is_url, links))
    copies, failures = _unpack_pictures(source.file, [link for link in links if not is_url(link)], known)
    if urls:
        from poet.catalog.downloads import Downloader

        downloader = Downloader(allow_hosts, max_age, known)
        downloader.download(urls)
        copies |= downloader.copies
        failures |= downloader.failures

    local = replace(source, find_media=replace(source.find_media, copies=copies, failures=failures))
    for note in _failure_notes(local, len(links)):
        tell(note)
    return local


def _unpack_pictures(
    workbook: Path, names: Collection[str], known: Mapping[str, LocalCopy]
) -> tuple[dict[str, LocalCopy], dict[str, str]]:
    """Return the copy of each picture, and the reason for each that has none.

    A sheet from `poet caption` names the pictures of its input without holding them, so earlier copies count too.
    """
    if not names:
        return {}, {}
    cache = cache_folder()
    copies = {}
    failures = {}
    if is_zipfile(workbook):
        with ZipFile(workbook) as archive:
            members = {embedded_name(member): member for member in archive.infolist()}
            for name in members.keys() & names:
                try:
                    copies[name] = _unpack(archive, members[name], CacheEntry(cache, name))
                except MediaError as error:
                    failures[name] = str(error)

    for name in set(names) - copies.keys() - failures.keys():
        entry = CacheEntry(cache, name)
        if name in known:
            copies[name] = known[name]
        elif record := entry.record():
            copies[name] = entry.copy_of(record)
        else:
            failures[name] = "the picture is in another workbook"
    return copies, failures


def _unpack(archive: ZipFile, member: ZipInfo, entry: CacheEntry) -> LocalCopy:
    if member.file_size > MAX_MEGABYTES * 10**6:  # zipfile reads no more than a member declares
        raise MediaError(TOO_LARGE)
    with entry.lock():
        entry.discard_partial()
        try:
            with archive.open(member) as packed, entry.partial.open("wb") as file:
                shutil.copyfileobj(packed, file)
        except (BadZipFile, zlib.error, EOFError):
            raise MediaError("the picture is damaged") from None
        record = CacheRecord(entry.finish_partial())
        record.save(entry.record_file)
    return entry.copy_of(record)


def _failure_notes(source: CatalogSource, link_count: int) -> list[str]:
    """Return a line on what the failures cost, and one with an example for each of the commonest reasons."""
    finder = source.find_media
    if not finder.failures:
        return []
    by_reason = defaultdict(list)
    for link, reason in sorted(finder.failures.items()):
        by_reason[reason].append(link)

    summary = f"{len(finder.failures):,} of {link_count:,} linked files could not be fetched."
    if kept := len(finder.failures.keys() & (finder.copies or {}).keys()):
        summary += f" An earlier copy stands in for {kept:,} of them."
    if bare := sum(finder.has_only_dead_links(row) for _, row in source.table.rows):
        summary += f" Rows that are left with their aspects alone: {bare:,}."

    notes = [summary]
    for reason, links in sorted(by_reason.items(), key=lambda entry: -len(entry[1]))[:REASONS_SHOWN]:
        others = f" and {len(links) - 1:,} more" if len(links) > 1 else ""
        notes.append(f"{links[0]}{others}: {reason}")
    return notes
