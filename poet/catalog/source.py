"""Opens a catalogue where its owner keeps it, and finds the media of each row."""

import logging
import os
import posixpath
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from poet.catalog.table import Table, cell_text, find_tables, header_names, identifier, read_table
from poet.errors import PoetError
from poet.settings import Column, Dataset
from poet.text.aspects import fold, is_null
from poet.utils.files import decode_filename, digest
from poet.utils.storage import Location, download, is_remote, locate, parent

# Which files a catalogue's row means.

SYNTHETIC_MARK = "SYNTHETIC.txt"  # beside a catalogue, it has every score and caption labelled
CLIPS_FOLDER = "clips"  # in a raw folder: the files that are matched by name
MERGED_FOLDER = "_merged"  # in a raw folder: the files that came with a sheet of corrections
VIDEO_SUFFIXES = frozenset(".mp4 .m4v .mov .3gp .mkv .webm .avi .flv .mpg .mpeg .ts .mts .wmv .ogv .gif".split())  # noqa: SIM905
PHOTO_SUFFIXES = frozenset(".jpg .jpeg .jfif .png .webp .bmp .tif .tiff .avif .heic".split())  # noqa: SIM905
MEDIA_SUFFIXES = VIDEO_SUFFIXES | PHOTO_SUFFIXES
_SEPARATOR, _ON_WINDOWS = re.compile("[|｜]"), re.compile(r"[A-Za-z]:/|//")
_TRUSTED_SUFFIXES = (*MEDIA_SUFFIXES, ".npy")  # with released features

log = logging.getLogger("poet")


def list_clips(folder: Path) -> list[str]:
    """Videos and photos at any depth, by their paths within the folder."""
    if not folder.is_dir():
        raise PoetError(f"{folder} is not a folder")
    clips = []
    for place, folders, names in os.walk(folder):
        # A workspace in there holds copies of the same clips.
        folders[:] = [name for name in folders if not name.startswith(".") and not Path(place, name, ".dvc").exists()]
        shown = (Path(place, name) for name in names if not name.startswith("."))
        clips += [path.relative_to(folder).as_posix() for path in shown if path.suffix.lower() in MEDIA_SUFFIXES]
    return sorted(clips)


def _stem(name: str) -> str:
    path = PurePosixPath(decode_filename(name))
    return fold(path.stem if path.suffix.lower() in MEDIA_SUFFIXES else path.name)


def _is_other_file(path: str) -> bool:
    """Whether a file is there that is no media. Its content decides, unless it has a media suffix and is no link."""
    # Text and not Path, as this runs for each of millions of rows.
    if path.lower().endswith(_TRUSTED_SUFFIXES) and not os.path.islink(path):  # noqa: PTH114
        return False
    if not os.path.isfile(path) or os.path.realpath(path).lower().endswith(_TRUSTED_SUFFIXES):  # noqa: PTH113
        return False
    from poet.vision.frames import is_media

    return not is_media(Path(path))


@dataclass
class MediaFinder:
    """Gives s3:// addresses, absolute paths, or paths within `folder`. Never gives a local file that is no media."""

    folder: Location = field(default_factory=Path)  # the catalogue's
    clips: Path | None = None  # if given, rows are matched to its files by stem; as seen from `folder`
    listed: dict[str, str] = field(default_factory=dict)  # for a bare folder: the file that each cell stands for
    matched: set[str] = field(default_factory=set)
    refused: set[str] = field(default_factory=set)  # those that were logged

    def __call__(self, row: dict[str, Any]) -> list[str]:
        references = self._references(row)
        others = [name for name in references if _is_other_file(os.path.join(self._local_text, name))]  # noqa: PTH118
        for name in others:
            if name not in self.refused:
                self.refused.add(name)
                log.warning("%s is not a video or a photo, and is left out", decode_filename(name))
        if len(others) == len(references):
            raise PoetError(f"media {decode_filename(others[0])} is not a video or a photo")
        return [name for name in references if name not in others]

    def _references(self, row: dict[str, Any]) -> list[str]:
        cell = row.get("media", "")
        if self.listed:
            return [self.listed[cell]]
        written = cell if isinstance(cell, list | tuple) else _SEPARATOR.split(cell_text(cell))
        # Windows' "Copy as path" adds the quotes.
        names = [name for name in (str(name).strip().strip('"').replace("\\", "/") for name in written) if name]
        names = [name for name in names if not is_null(name)]
        if self.clips:  # by the file that the row names, if there is such a clip, and otherwise by its id
            stems = [_stem(name) for name in names]
            if "id" in row and not (stems and all(stem in self._stems for stem in stems)):
                name = identifier(row["id"])
                stems = [_stem(name) if "/" not in name else name]
            return [self._by_stem(stem) for stem in stems or [""]]
        if not names:
            raise PoetError("media is empty")
        return [self._by_path(name) for name in names]

    def locate(self, reference: str) -> Location:
        return locate(self.local_folder, reference)

    def unmatched(self) -> list[str]:
        """Of the clips, once every row has been asked for."""
        return sorted(name for stem, names in self._stems.items() if stem not in self.matched for name in names)

    @cached_property
    def _stems(self) -> dict[str, list[str]]:
        stems = defaultdict(list)
        for name in list_clips(self.local_folder / self.clips) if self.clips else ():
            stems[_stem(name)].append(name)
        return dict(stems)

    @property
    def local_folder(self) -> Path:
        return self.folder if isinstance(self.folder, Path) else Path()

    @cached_property
    def _local_text(self) -> str:
        return str(self.local_folder)

    def _by_stem(self, stem: str) -> str:
        if not (files := self._stems.get(stem)):
            raise PoetError(f"no clip is named {stem}" if stem else "id is empty")
        self.matched.add(stem)
        files = [
            file for file in files if PurePosixPath(file).suffix.lower() in VIDEO_SUFFIXES
        ] or files  # not its cover
        if len(files) > 1:
            raise PoetError(f"both {files[0]} and {files[1]} are named {stem}")
        return f"{self.clips}/{files[0]}"

    def _by_path(self, name: str) -> str:
        if is_remote(name):
            return name
        if "://" in name:
            raise PoetError(f"media {name} is a URL; only local files and s3:// addresses are read")
        if isinstance(self.folder, str) and not name.startswith(f"{MERGED_FOLDER}/"):
            return str(locate(self.folder, name))
        if _ON_WINDOWS.match(name):  # another machine's path: as much of its end as lies beside the catalogue
            parts = posixpath.normpath(name).strip("/").split("/")
            ends = ("/".join(parts[start:]) for start in range(1, len(parts)))
            return next((end for end in ends if os.path.isfile(self.local_folder / end)), parts[-1])  # noqa: PTH113
        return posixpath.normpath(name)


def stored_name(reference: str) -> str:
    """Where a file goes in a data set's raw folder, which must also hold those from outside it."""
    if not reference.startswith(("/", "../")):
        return reference
    folder, name = posixpath.split(reference)
    return f"_outside/{digest(folder)[:12]}/{name}"


# A catalogue where its owner keeps it: on this machine or on S3, naming its media or beside a folder of clips.

NAMES_SHOWN = 30


@dataclass(frozen=True)
class CatalogSource:
    file: Path
    table: Table
    find_media: MediaFinder

    def references(self) -> set[str]:
        names = set()
        for _, row in self.table.rows:
            with suppress(PoetError):  # whoever reads the row reports it
                names.update(self.find_media(row))
        return names

    def unmatched_note(self) -> str:
        """Once every row has been read."""
        if not (names := self.find_media.unmatched()):
            return ""
        subject = "1 clip matches" if len(names) == 1 else f"{len(names):,} clips match"
        more = f", and {len(names) - NAMES_SHOWN:,} more; `poet check --json` lists all" * (len(names) > NAMES_SHOWN)
        return f"{subject} no row: {', '.join(map(decode_filename, names[:NAMES_SHOWN]))}{more}"


@contextmanager
def open_source(catalog: Location, dataset: Dataset) -> Iterator[CatalogSource]:
    """A folder is a catalogue with a row for each clip."""
    if isinstance(catalog, Path) and catalog.is_dir():
        if not (names := list_clips(catalog)):
            raise PoetError(f"{catalog} holds no video or photo")
        rows = [[PurePosixPath(decode_filename(name)).stem, decode_filename(name)] for name in names]
        yield CatalogSource(
            catalog,
            Table.of(["id", "media"], rows),
            MediaFinder(catalog, listed={decode_filename(name): name for name in names}),
        )
        return
    with _opened(catalog, dataset, lambda file: read_catalog(file, dataset)) as source:
        yield source


def open_corrections(
    sheet: Location, dataset: Dataset, columns: Mapping[Column, str]
) -> AbstractContextManager[CatalogSource]:
    """A sheet with ids and any other columns, under the catalogue's own headers or the standard ones."""

    def read(file: Path) -> Table:
        names = header_names({**dataset.columns, **columns})
        tables = find_tables(file, *names, required=("id",), encoding=dataset.encoding)
        present = {name: header for name, header in dataset.columns.items() if tables and name in tables[0].columns}
        return read_table(file, {**present, **columns}, ("id",), dataset.encoding)

    return _opened(sheet, dataset, read)


@contextmanager
def _opened(catalog: Location, dataset: Dataset, read: Callable[[Path], Table]) -> Iterator[CatalogSource]:
    clips = Path(dataset.clips).expanduser().resolve() if dataset.clips else None
    with TemporaryDirectory(prefix="poet-") as scratch:
        file = Path(scratch) / Path(catalog).name  # a copy, since its owner may save it again while a job reads it
        try:
            download(catalog, file) if isinstance(catalog, str) else shutil.copyfile(catalog, file)
        except FileNotFoundError:
            raise PoetError(f"{catalog}: no such file") from None
        yield CatalogSource(file, read(file), MediaFinder(parent(catalog), clips))


def read_catalog(file: Path, dataset: Dataset) -> Table:
    return read_table(file, dataset.columns, ("id",) if dataset.clips else ("id", "media"), dataset.encoding)
