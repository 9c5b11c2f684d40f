"""A catalogue where its owner keeps it: on this machine or on S3, naming its media or beside a folder of clips."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from poet.catalog.media import MediaFinder, list_clips
from poet.catalog.table import Table, find_tables, header_names, read_table
from poet.errors import PoetError
from poet.files import readable
from poet.settings import Column, Dataset
from poet.storage import Location, download, parent

NAMES_SHOWN = 30


@dataclass(frozen=True)
class Source:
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
        return f"{subject} no row: {', '.join(map(readable, names[:NAMES_SHOWN]))}{more}"


@contextmanager
def open_source(catalog: Location, dataset: Dataset) -> Iterator[Source]:
    """A folder is a catalogue with a row for each clip."""
    if isinstance(catalog, Path) and catalog.is_dir():
        if not (names := list_clips(catalog)):
            raise PoetError(f"{catalog} holds no video or photo")
        rows = [[PurePosixPath(readable(name)).stem, readable(name)] for name in names]
        yield Source(
            catalog,
            Table.of(["id", "media"], rows),
            MediaFinder(catalog, listed={readable(name): name for name in names}),
        )
        return
    with _opened(catalog, dataset, lambda file: read_catalog(file, dataset)) as source:
        yield source


def open_corrections(
    sheet: Location, dataset: Dataset, columns: Mapping[Column, str]
) -> AbstractContextManager[Source]:
    """A sheet with ids and any other columns, under the catalogue's own headers or the standard ones."""

    def read(file: Path) -> Table:
        names = header_names({**dataset.columns, **columns})
        tables = find_tables(file, *names, required=("id",), encoding=dataset.encoding)
        present = {name: header for name, header in dataset.columns.items() if tables and name in tables[0].columns}
        return read_table(file, {**present, **columns}, ("id",), dataset.encoding)

    return _opened(sheet, dataset, read)


@contextmanager
def _opened(catalog: Location, dataset: Dataset, read: Callable[[Path], Table]) -> Iterator[Source]:
    clips = Path(dataset.clips).expanduser().resolve() if dataset.clips else None
    with TemporaryDirectory(prefix="poet-") as scratch:
        file = Path(scratch) / Path(catalog).name  # a copy, since its owner may save it again while a job reads it
        try:
            download(catalog, file) if isinstance(catalog, str) else shutil.copyfile(catalog, file)
        except FileNotFoundError:
            raise PoetError(f"{catalog}: no such file") from None
        yield Source(file, read(file), MediaFinder(parent(catalog), clips))


def read_catalog(file: Path, dataset: Dataset) -> Table:
    return read_table(file, dataset.columns, ("id",) if dataset.clips else ("id", "media"), dataset.encoding)
