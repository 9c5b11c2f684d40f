"""Find the media files of a catalogue's row: by their paths or links, or by name in a folder of clips."""

import logging
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

from poet.catalog.cells import cell_text, identifier, link_target
from poet.catalog.links import LocalCopy, is_link, is_url, link_path, split_urls
from poet.catalog.table import NAME_SEPARATOR, Row
from poet.errors import PoetError
from poet.text.aspects import fold, is_null
from poet.utils.files import decode_filename
from poet.utils.storage import Location, is_remote, locate

MERGED_FOLDER = "_merged"  # in a raw folder: the files that came with a sheet of corrections

VIDEO_SUFFIXES = frozenset(".mp4 .m4v .mov .3gp .mkv .webm .avi .flv .mpg .mpeg .ts .mts .wmv .ogv .gif".split())  # noqa: SIM905
PHOTO_SUFFIXES = frozenset(".jpg .jpeg .jfif .png .webp .bmp .tif .tiff .avif .heic".split())  # noqa: SIM905
MEDIA_SUFFIXES = VIDEO_SUFFIXES | PHOTO_SUFFIXES

_TRUSTED_SUFFIXES = (*MEDIA_SUFFIXES, ".npy")  # released features are .npy files
_WINDOWS_ROOT = re.compile(r"[A-Za-z]:/|//")

log = logging.getLogger("poet")


@dataclass
class MediaFinder:
    """Finds the media files of a row, as references: s3:// addresses, absolute paths, or paths within `folder`.

    A link is its own reference while `copies` is None. After that it gives its copy, or is left out if it has none.
    """

    folder: Location = field(default_factory=Path)  # the catalogue's
    clips: Path | None = None  # if given, rows are matched to its files by stem; as seen from `folder`
    listed: dict[str, str] = field(default_factory=dict)  # for a bare folder: the file that each cell stands for
    needs_clip: bool = True  # with `clips`: whether a row that names no media must match one by its id
    copies: Mapping[str, LocalCopy] | None = None  # by link
    failures: Mapping[str, str] = field(default_factory=dict)  # why a link could not be fetched
    _matched_stems: set[str] = field(default_factory=set, init=False)
    _logged: set[str] = field(default_factory=set, init=False)

    def __call__(self, row: Row) -> list[str]:
        """Return the row's references, which are none for an empty cell. Raises PoetError if none can be used.

        A local file that is no media is never returned, and is logged once.
        """
        references = self._references(row)
        usable = [file for name in references if (file := self._usable_file(name))]
        if references and not usable:
            first = references[0]
            if not is_link(first):
                raise PoetError(f"media {decode_filename(first)} is not a video or a photo")
            if "aspects" not in row:
                raise PoetError(f"media {self._describe_dead(first)}; and there are no aspects to write from")
        return list(dict.fromkeys(usable)) if self.copies else usable

    def names(self, row: Row) -> list[str]:
        """Return the row's media as its cell names it, or else the clip that its id matches. Raises PoetError."""
        names = [row["media"]] if self.listed else media_names(row.get("media", ""))
        if names or not self.clips:
            return names
        return [decode_filename(file.removeprefix(f"{self.clips}/")) for file in self._references(row)]

    def links(self, row: Row) -> list[str]:
        """Return the row's links that no clip stands for. A row that cannot be read has none."""
        try:
            return list(filter(is_link, self._references(row)))
        except PoetError:
            return []

    def dead_links(self, row: Row) -> list[str]:
        """Return each of the row's links that has no copy, with the reason."""
        return [self._describe_dead(link) for link in self.links(row) if self._is_dead(link)]

    def has_only_dead_links(self, row: Row) -> bool:
        """Return whether the row names media, all of which is links without a copy."""
        with suppress(PoetError):
            references = self._references(row)
            return bool(references) and all(map(self._is_dead, references))
        return False

    def locate(self, reference: str) -> Location:
        """Return the path or address at which a reference can be opened."""
        return locate(self.local_folder, reference)

    def unmatched(self) -> list[str]:
        """Return the clips that no row has matched so far."""
        stems = self._clips_by_stem.keys() - self._matched_stems
        return sorted(name for stem in stems for name in self._clips_by_stem[stem])

    @property
    def local_folder(self) -> Path:
        """The catalogue's folder, or the working directory if the catalogue is on S3."""
        return self.folder if isinstance(self.folder, Path) else Path()

    @cached_property
    def _local_folder_text(self) -> str:
        return str(self.local_folder)

    @cached_property
    def _clips_by_stem(self) -> dict[str, list[str]]:
        if not self.clips:
            return {}
        by_stem = defaultdict(list)
        for name in list_clips(self.local_folder / self.clips):
            by_stem[_stem(name)].append(name)
        return dict(by_stem)

    def _is_dead(self, reference: str) -> bool:
        return self.copies is not None and is_link(reference) and reference not in self.copies

    def _describe_dead(self, link: str) -> str:
        return f"{link}: {self.failures.get(link, 'it was not fetched')}"

    def _usable_file(self, reference: str) -> str | None:
        if is_link(reference):
            if self.copies is None:
                return reference
            return self.copies[reference].file if reference in self.copies else None
        if not _is_non_media_file(os.path.join(self._local_folder_text, reference)):  # noqa: PTH118
            return reference
        if reference not in self._logged:
            self._logged.add(reference)
            log.warning("%s is not a video or a photo, and is left out", decode_filename(reference))
        return None

    def _references(self, row: Row) -> list[str]:
        cell = row.get("media", "")
        if self.listed:
            return [self.listed[cell]]
        names = media_names(cell)
        if self.clips:
            return self._match_clips(row, names)
        return [self._find_by_path(name) for name in names]

    def _match_clips(self, row: Row, names: list[str]) -> list[str]:
        """Return the clips that the row names and its other links. If it names no clip, one of its id goes first."""
        clips = [self._find_clip(_stem(link_path(name)), link_path(name)) for name in names]
        stem = _stem(names[0]) if names else ""
        if not any(clips) and "id" in row:
            item_id = identifier(row["id"])
            stem = item_id if "/" in item_id else _stem(item_id)
            if clip := self._find_clip(stem):
                return [clip]

        found = [clip or name for clip, name in zip(clips, names, strict=True) if clip or is_link(name)]
        if not found and (names or self.needs_clip):
            raise PoetError(f"no clip is named {stem}" if stem else "id is empty")
        return list(dict.fromkeys(found))

    def _find_clip(self, stem: str, path: str = "") -> str | None:
        """Return the clip with this stem, if any. Of several, it is the one that is most like `path`."""
        files = self._clips_by_stem.get(stem)
        if not files:
            return None
        self._matched_stems.add(stem)
        if len(files) > 1:
            likeness = {file: _likeness(file, path) for file in files}
            files = sorted(files, key=likeness.__getitem__, reverse=True)
            if likeness[files[0]] == likeness[files[1]]:
                raise PoetError(f"both {files[0]} and {files[1]} are named {stem}")
        return f"{self.clips}/{files[0]}"

    def _find_by_path(self, name: str) -> str:
        if is_remote(name) or is_link(name):
            return name
        if "://" in name:
            raise PoetError(f"media {name} is a URL that is not read; only http://, https:// and s3:// are")
        if isinstance(self.folder, str) and not name.startswith(f"{MERGED_FOLDER}/"):
            return str(locate(self.folder, name))
        if _WINDOWS_ROOT.match(name):
            return self._longest_local_ending(name)
        return posixpath.normpath(name)

    def _longest_local_ending(self, path: str) -> str:
        """Return as much of the end of another machine's path as lies beside the catalogue, or else its file name."""
        parts = posixpath.normpath(path).strip("/").split("/")
        for start in range(1, len(parts)):
            ending = "/".join(parts[start:])
            if os.path.isfile(self.local_folder / ending):  # noqa: PTH113
                return ending
        return parts[-1]


def list_clips(folder: Path) -> list[str]:
    """Return the videos and photos at any depth, as sorted paths within the folder. Raises PoetError."""
    if not folder.is_dir():
        raise PoetError(f"{folder} is not a folder")
    clips = []
    for directory, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if _is_searched(Path(directory, name))]
        visible = (Path(directory, name) for name in names if not name.startswith("."))
        clips += [path.relative_to(folder).as_posix() for path in visible if path.suffix.lower() in MEDIA_SUFFIXES]
    return sorted(clips)


def _is_searched(folder: Path) -> bool:
    """Return False for a hidden folder, and for a workspace, which holds copies of the same clips."""
    return not folder.name.startswith(".") and not (folder / ".dvc").exists()


def media_names(cell: Any) -> list[str]:
    entries = cell if isinstance(cell, list | tuple) else NAME_SEPARATOR.split(cell_text(link_target(cell)))
    names = []
    for entry in entries:
        name = str(entry).strip().strip('"')  # Windows' "Copy as path" adds the quotes
        names += split_urls(name) if is_url(name) else [name.replace("\\", "/")]
    return [name for name in names if name and not is_null(name)]


def _likeness(clip: str, path: str) -> tuple[int, bool, bool]:
    """Rank a clip by the folders that it shares with a path, then by being a video, then by having its suffix."""
    found = PurePosixPath(fold(decode_filename(clip)))
    wanted = PurePosixPath(fold(path))
    folders = zip(reversed(found.parent.parts), reversed(wanted.parent.parts), strict=False)
    shared_folders = len(list(takewhile(lambda pair: pair[0] == pair[1], folders)))
    is_video = found.suffix in VIDEO_SUFFIXES  # a photo that has a video's name is its cover
    return shared_folders, is_video, found.suffix == wanted.suffix


def _stem(name: str) -> str:
    path = PurePosixPath(decode_filename(name))
    return fold(path.stem if path.suffix.lower() in MEDIA_SUFFIXES else path.name)


def _is_non_media_file(path: str) -> bool:
    """Return whether a file is there that is no media. Its content decides, unless its real name has a media suffix."""
    # os.path and not Path, as this runs for each of millions of rows.
    if path.lower().endswith(_TRUSTED_SUFFIXES) and not os.path.islink(path):  # noqa: PTH114
        return False
    if not os.path.isfile(path) or os.path.realpath(path).lower().endswith(_TRUSTED_SUFFIXES):  # noqa: PTH113
        return False
    from poet.vision.frames import is_media

    return not is_media(Path(path))
