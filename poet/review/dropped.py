"""A catalogue that a client dropped on the page. Its cells can pick files, but open no path and fetch no address.

A product's media is among the files that were dropped with it, or those of the catalogue on the command line.
"""

import re
import shutil
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import BinaryIO
from zipfile import BadZipFile, ZipFile, is_zipfile

from poet.catalog.cells import identifier
from poet.catalog.links import embedded_name, link_path
from poet.catalog.media_cache import MAX_MEGABYTES
from poet.catalog.media_finder import MEDIA_SUFFIXES, MediaFinder
from poet.catalog.readers import READERS
from poet.catalog.recognition import with_usual_columns
from poet.catalog.source import CatalogSource, read_catalog
from poet.catalog.table import Row
from poet.errors import PoetError
from poet.settings import Column, Dataset
from poet.text.aspects import fold
from poet.utils.files import folder_digest
from poet.utils.storage import Location, as_location

MAX_NAME_LENGTH = 60  # characters, so that a name in any script fits a file system
ONE_CATALOG = "drop one catalogue, and any videos and photos with it"
SAME_NAME = "two of the files have the same name"
NOT_DROPPED = "it was not dropped with the catalogue"


@dataclass
class PermittedMedia(MediaFinder):
    """Finds a row's files among the permitted ones, by name or else by the row's id."""

    by_name: dict[str, str] = field(default_factory=dict)  # as the command line's catalogue writes them
    by_file_name: dict[str, str] = field(default_factory=dict)
    by_id: dict[str, list[str]] = field(default_factory=dict)

    def __call__(self, row: Row) -> list[str]:
        if names := self.names(row):
            return list(filter(None, map(self._find, names)))
        return self.by_id.get(fold(identifier(row.get("id", ""))), [])

    def locate(self, reference: str) -> Location:
        return as_location(reference)

    def dead_links(self, row: Row) -> list[str]:
        return [f"{name}: {NOT_DROPPED}" for name in self.names(row) if not self._find(name)]

    def permit_catalog(self, source: CatalogSource) -> None:
        finder = source.find_media

        def files(row: Row) -> list[str]:
            located = map(finder.locate, finder(row))
            return [str(file.absolute() if isinstance(file, Path) else file) for file in located]

        for _, row in source.table.rows:
            for name in self.names(row):
                with suppress(PoetError):
                    self.by_name.update((name, file) for file in files(row | {"media": [name]}))
            if finder.clips:
                with suppress(PoetError):
                    self.by_id[fold(identifier(row.get("id", "")))] = files(row)

    def permit_folder(self, folder: Path) -> None:
        for file in sorted(folder.iterdir()):
            if file.suffix.lower() in MEDIA_SUFFIXES:
                self.by_file_name[fold(file.name)] = str(file)
                self.by_id[fold(file.stem)] = [str(file)]

    def _find(self, name: str) -> str | None:
        return self.by_file_name.get(fold(_safe_name(link_path(name)))) or self.by_name.get(name)


def save_dropped(
    files: Sequence[tuple[str, BinaryIO]], open_catalog: Callable[[Path], CatalogSource], uploads: Path
) -> Path:
    """Keep a catalogue and its media in a folder that is named by their content, and return the catalogue.

    Raises PoetError, and keeps nothing, unless exactly one file is a table and that can be read.
    """
    names = [_safe_name(name) for name, _ in files]
    tables = [name for name in names if Path(name).suffix.lower() in READERS]
    if len(tables) != 1:
        raise PoetError(ONE_CATALOG)
    if len(set(map(fold, names))) < len(names):
        raise PoetError(SAME_NAME)

    uploads.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=uploads) as scratch:
        received = Path(scratch, "files")
        received.mkdir()
        for name, (_, content) in zip(names, files, strict=True):
            if name in tables or Path(name).suffix.lower() in MEDIA_SUFFIXES:
                with (received / name).open("wb") as file:
                    shutil.copyfileobj(content, file)
        source = open_catalog(received / tables[0])
        if not sum("id" in row for _, row in source.table.rows):  # all rows, since a fault may lie far down
            raise PoetError(f"{tables[0]} lists no product")
        _unpack_pictures(source)
        folder = uploads / folder_digest(received)
        if not folder.exists():
            received.rename(folder)
    return folder / tables[0]


def open_dropped(
    file: Path, dataset: Dataset, usual_columns: Mapping[Column, str], finder: PermittedMedia | None = None
) -> CatalogSource:
    """Read a dropped catalogue with the command line's headers and encoding, or else without. Raises PoetError."""
    with suppress(PoetError):
        table = read_catalog(file, with_usual_columns(dataset, usual_columns, file))
        return CatalogSource(file, table, finder or PermittedMedia())
    return CatalogSource(file, read_catalog(file, Dataset()), finder or PermittedMedia())


def _unpack_pictures(source: CatalogSource) -> None:
    """Put the pictures in a workbook's cells beside it, as if they had been dropped too."""
    links = set(source.links())
    if not is_zipfile(source.file):
        return
    with ZipFile(source.file) as archive:
        members = {name: member for member in archive.infolist() if (name := embedded_name(member)) in links}
        if sum(member.file_size for member in members.values()) > MAX_MEGABYTES * 10**6:
            raise PoetError(f"a dropped workbook's pictures may have at most {MAX_MEGABYTES:,} MB")
        for name, member in members.items():
            with suppress(BadZipFile, zlib.error, EOFError):  # its product then says that the file is missing
                source.file.with_name(_safe_name(name)).write_bytes(archive.read(member))


def _safe_name(name: str) -> str:
    """Return the last part of a client's name for a file, in a form that is safe on any file system."""
    last_part = PurePosixPath(name.replace("\\", "/")).name
    return re.sub(r"[^\w.() -]", "_", last_part)[-MAX_NAME_LENGTH:].lstrip(".")
