"""Open a catalogue where its owner keeps it, and find the media files of each row.

A catalogue may be on this machine or on S3. It names its media, comes with a folder of clips, or has no media.
Opening one sends no request for its links; `with_local_media` does that.
"""

import logging
import os
import posixpath
import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice, takewhile
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from poet.catalog.cells import link_target
from poet.catalog.links import LocalCopy, is_link, is_url, link_path, split_urls
from poet.catalog.platforms.export import Export
from poet.catalog.recognition import recognise_catalog
from poet.catalog.spread import spread_like
from poet.catalog.table import (
    NAME_SEPARATOR,
    Row,
    Table,
    cell_text,
    find_tables,
    header_aliases,
    identifier,
    read_table,
)
from poet.errors import PoetError
from poet.settings import Column, Dataset
from poet.text.aspects import fold, is_null
from poet.utils.files import decode_filename, digest
from poet.utils.storage import Location, download, is_remote, locate, parent

SYNTHETIC_MARKER_FILE = "SYNTHETIC.txt"  # beside a catalogue, it has every score and caption labelled as synthetic
CLIPS_FOLDER = "clips"  # in a raw folder: the files that are matched by name
MERGED_FOLDER = "_merged"  # in a raw folder: the files that came with a sheet of corrections
OUTSIDE_FOLDER = "_outside"  # in a raw folder: the files from outside the catalogue's own folder
NAMES_SHOWN = 30
ROWS_SEARCHED_FOR_MEDIA = 1000
NO_MEDIA_COLUMN = (
    "the catalogue has no media column, so its products are known by their aspects alone. "
    "If it has photos or videos, name them with --column media=YOURS or --media DIR"
)

VIDEO_SUFFIXES = frozenset(".mp4 .m4v .mov .3gp .mkv .webm .avi .flv .mpg .mpeg .ts .mts .wmv .ogv .gif".split())  # noqa: SIM905
PHOTO_SUFFIXES = frozenset(".jpg .jpeg .jfif .png .webp .bmp .tif .tiff .avif .heic".split())  # noqa: SIM905
MEDIA_SUFFIXES = VIDEO_SUFFIXES | PHOTO_SUFFIXES

_TRUSTED_SUFFIXES = (*MEDIA_SUFFIXES, ".npy")  # released features are .npy files
_WINDOWS_ROOT = re.compile(r"[A-Za-z]:/|//")
_FOLDER_HASH_LENGTH = 12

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
        names = [row["media"]] if self.listed else _media_names(row.get("media", ""))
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
        names = _media_names(cell)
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


@dataclass(frozen=True)
class CatalogSource:
    """An open catalogue: a local copy of its file, its table, and the finder of its media."""

    file: Path
    table: Table
    find_media: MediaFinder

    def references(self) -> set[str]:
        """Return the media references of all rows."""
        names = set()
        for _, row in self.table.rows:
            with suppress(PoetError):  # whoever reads the row reports it
                names.update(self.find_media(row))
        return names

    def links(self) -> list[str]:
        """Return the links of all rows, each once, less those that a clip stands for."""
        rows = self.table.rows if "media" in self.table.standard_columns else ()
        return list(dict.fromkeys(link for _, row in rows for link in self.find_media.links(row)))

    def media_by_id(self) -> dict[str, list[str]]:
        """Return each product's media as the catalogue names it, with any dead links, or else the clip of its id."""
        by_id: dict[str, list[str]] = {}
        for _, row in self.table.rows:
            with suppress(PoetError):
                item_id = identifier(row.get("id", ""))
                by_id[item_id] = by_id.get(item_id) or self.find_media.names(row)
        return by_id

    def unmatched_note(self) -> str:
        """Return a line that names the clips without a row, or "". Call it once every row has been read."""
        names = self.find_media.unmatched()
        if not names:
            return ""
        subject = "1 clip matches" if len(names) == 1 else f"{len(names):,} clips match"
        note = f"{subject} no row: {', '.join(map(decode_filename, names[:NAMES_SHOWN]))}"
        if len(names) > NAMES_SHOWN:
            note += f", and {len(names) - NAMES_SHOWN:,} more; `poet check --json` lists all"
        return note


@contextmanager
def open_source(catalog: Location, dataset: Dataset) -> Iterator[CatalogSource]:
    """Open a catalogue's file, or a folder as a catalogue with a row for each clip. Raises PoetError."""
    if isinstance(catalog, Path) and catalog.is_dir():
        yield _folder_source(catalog)
    else:
        with _open_copy(catalog, dataset, partial(read_catalog, dataset=dataset)) as source:
            if source.table.export:
                log.warning(source.table.export.summary())
            if _lacks_media_column(source.table, dataset):
                log.warning(NO_MEDIA_COLUMN)
            yield source


def open_corrections(
    sheet: Location, dataset: Dataset, columns: Mapping[Column, str], catalog: Table
) -> AbstractContextManager[CatalogSource]:
    """Open a sheet that has ids and any other columns, or an export of some products. Raises PoetError.

    Its headers may be the standard ones, the catalogue's own, or those given in `columns`.
    """

    def read(file: Path) -> Table:
        names, loose = header_aliases({**dataset.columns, **columns})
        tables = find_tables(file, names, loose, required=("id",), encoding=dataset.encoding)
        present = tables[0].columns if tables else {}
        if catalog.export and tables and (export := Export.recognise(tables[0])):
            return export.table({**dataset.columns, **columns})
        inherited = {column: header for column, header in dataset.columns.items() if column in present or not header}
        return spread_like(read_table(file, {**inherited, **columns}, ("id",), dataset.encoding), catalog)

    return _open_copy(sheet, dataset, read)


def read_catalog(file: Path, dataset: Dataset) -> Table:
    """Read a local catalogue with the data set's own headers and encoding. Raises PoetError."""
    table = recognise_catalog(file, dataset)
    if _lacks_media_column(table, dataset) and (header := _header_of_file_names(table)) is not None:
        raise PoetError(
            f"{file.name} has no `media` column, but {header!r} names videos or photos. To read them, add "
            f"--column {shlex.quote(f'media={header}')} (datasets.NAME.columns); to go without, add --column media="
        )
    return table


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


def stored_name(reference: str) -> str:
    """Return where a file goes in a data set's raw folder, which must also hold the files from outside it."""
    if not reference.startswith(("/", "../")):
        return reference
    folder, name = posixpath.split(reference)
    return f"{OUTSIDE_FOLDER}/{digest(folder)[:_FOLDER_HASH_LENGTH]}/{name}"


def _lacks_media_column(table: Table, dataset: Dataset) -> bool:
    """Return whether a catalogue has no media, though its user has not said so."""
    return not (dataset.clips or "media" in table.standard_columns or "media" in dataset.columns)


def _header_of_file_names(table: Table) -> str | None:
    """Return the header of an unused column that names media. Web addresses do not count, as they cannot be read."""
    unused = [i for i in range(len(table.header)) if i not in table.columns.values()]
    for _, cells in islice(table.read_data_rows(), ROWS_SEARCHED_FOR_MEDIA):
        for i in unused:
            names = _media_names(cells[i]) if i < len(cells) else []
            if any(map(_is_media_name, names)):
                return cell_text(table.header[i] or "")
    return None


def _is_media_name(name: str) -> bool:
    is_web_address = "://" in name and not is_remote(name)
    return posixpath.splitext(name)[1].lower() in MEDIA_SUFFIXES and not is_web_address


def _folder_source(folder: Path) -> CatalogSource:
    files = list_clips(folder)
    if not files:
        raise PoetError(f"{folder} holds no video or photo")
    names = list(map(decode_filename, files))
    table = Table.of(["id", "media"], [[PurePosixPath(name).stem, name] for name in names])
    return CatalogSource(folder, table, MediaFinder(folder, listed=dict(zip(names, files, strict=True))))


@contextmanager
def _open_copy(catalog: Location, dataset: Dataset, read: Callable[[Path], Table]) -> Iterator[CatalogSource]:
    """Open a temporary copy, since the file's owner may save it again while a job reads it."""
    clips = Path(dataset.clips).expanduser().resolve() if dataset.clips else None
    with TemporaryDirectory(prefix="poet-") as scratch:
        copy = Path(scratch) / Path(catalog).name
        try:
            if isinstance(catalog, str):
                download(catalog, copy)
            else:
                shutil.copyfile(catalog, copy)
        except FileNotFoundError:
            raise PoetError(f"{catalog}: no such file") from None
        table = read(copy)
        finder = MediaFinder(parent(catalog), clips, needs_clip="media" not in table.standard_columns)
        yield CatalogSource(copy, table, finder)


def _is_searched(folder: Path) -> bool:
    """Return False for a hidden folder, and for a workspace, which holds copies of the same clips."""
    return not folder.name.startswith(".") and not (folder / ".dvc").exists()


def _media_names(cell: Any) -> list[str]:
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
