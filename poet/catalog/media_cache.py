"""The cache of linked media, which all of a user's commands and workspaces share. Each link has a folder in it."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from poet.catalog.links import LocalCopy, link_path
from poet.catalog.media_finder import MEDIA_SUFFIXES
from poet.errors import MediaError, PoetError
from poet.utils.cache import user_cache
from poet.utils.files import Record, digest, file_digest

MAX_MEGABYTES = 1000  # of one linked file
TOO_LARGE = f"larger than {MAX_MEGABYTES:,} MB"

_STEM_LENGTH = 40


def cache_folder() -> Path:
    """Make and return the folder that POET_MEDIA_CACHE names, or else poet/media in the user's cache folder."""
    folder = Path(os.environ.get("POET_MEDIA_CACHE") or user_cache() / "media").expanduser().absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


@dataclass(frozen=True)
class CacheRecord(Record):
    """What the cache knows of a link's file."""

    name: str
    etag: str = ""
    last_modified: str = ""
    checked_at: float = 0  # when its server last gave or confirmed it
    allowed_hosts: list[str] = field(default_factory=list)  # it is used again only while these are allowed


class CacheEntry:
    """One link's folder. Hold its `lock` to write in it."""

    def __init__(self, cache: Path, link: str) -> None:
        self.link = link
        self.folder = cache / digest(link)
        self.record_file = self.folder / "record.json"
        self.partial = self.folder / "partial"
        self.partial_version = self.folder / "partial-version"  # the ETag or date of what `partial` starts

    @contextmanager
    def lock(self, wait: bool = True) -> Iterator[None]:
        """Make the folder, and keep other runs out of it. Raises BlockingIOError if one is in it and `wait` is off.

        A lock file from `filelock` would cost a fifth of a picture's whole time.
        """
        self.folder.mkdir(exist_ok=True)
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield
        finally:
            os.close(descriptor)

    def record(self) -> CacheRecord | None:
        """Return the record, or None if it or its file is missing or damaged."""
        try:
            record = CacheRecord.load(self.record_file)
        except (FileNotFoundError, ValueError, TypeError, PoetError):
            return None
        return record if (self.folder / record.name).is_file() else None

    def copy_of(self, record: CacheRecord) -> LocalCopy:
        return LocalCopy(str(self.folder / record.name), record.etag, record.last_modified)

    def finish_partial(self) -> str:
        """Give the whole file its name, and return that. Raises MediaError, and removes it, if it is no media."""
        from poet.vision.frames import is_media

        try:
            if not is_media(self.partial):
                raise MediaError("not a video or a photo")
            name = _file_name(self.link, file_digest(self.partial))
            if not (self.folder / name).exists():  # a new time would have a stopped job caption its row again
                self.partial.replace(self.folder / name)
            return name
        finally:
            self.discard_partial()

    def discard_partial(self) -> None:
        self.partial.unlink(missing_ok=True)
        self.partial_version.unlink(missing_ok=True)


def _file_name(link: str, content_digest: str) -> str:
    """Return a name that is safe on any disk, and by which a person still knows the link."""
    path = PurePosixPath(link_path(link))
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", path.stem)[:_STEM_LENGTH].strip("-")
    suffix = path.suffix.lower() if path.suffix.lower() in MEDIA_SUFFIXES else ""
    return f"{stem or 'media'}-{content_digest}{suffix}"
