"""Open a catalogue where its owner keeps it.

A catalogue may be on this machine or on S3. It names its media, comes with a folder of clips, or has no media.
Opening one sends no request for its links; `with_local_media` does that.
"""

import logging
import posixpath
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from poet.catalog.cells import cell_text, identifier
from poet.catalog.headers import header_aliases
from poet.catalog.media_finder import MEDIA_SUFFIXES, MediaFinder, list_clips, media_names
from poet.catalog.platforms.export import Export
from poet.catalog.recognition import recognise_catalog, with_usual_columns
from poet.catalog.spread import spread_like
from poet.catalog.table import Table, find_tables, read_table
from poet.errors import PoetError
from poet.settings import Column, Dataset
from poet.utils.files import decode_filename, digest
from poet.utils.storage import Location, download, is_remote, parent

SYNTHETIC_MARKER_FILE = "SYNTHETIC.txt"  # beside a catalogue, it has every score and caption labelled as synthetic
CLIPS_FOLDER = "clips"  # in a raw folder: the files that are matched by name
OUTSIDE_FOLDER = "_outside"  # in a raw folder: the files from outside the catalogue's own folder
NAMES_SHOWN = 30
ROWS_SEARCHED_FOR_MEDIA = 1000
NO_MEDIA_COLUMN = (
    "the catalogue has no media column, so its products are known by their aspects alone. "
    "If it has photos or videos, name them with --column media=YOURS or --media DIR"
)


_FOLDER_HASH_LENGTH = 12

log = logging.getLogger("poet")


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
def open_source(
    catalog: Location, dataset: Dataset, usual_columns: Mapping[Column, str] | None = None
) -> Iterator[CatalogSource]:
    """Open a catalogue's file, or a folder as a catalogue with a row for each clip. Raises PoetError.

    `usual_columns` are a workspace's own headers, which count where the file has them.
    """

    def read(file: Path) -> Table:
        reading = with_usual_columns(dataset, usual_columns or {}, file)
        table = read_catalog(file, reading)
        if table.export:
            log.warning(table.export.summary())
        if _lacks_media_column(table, reading):
            log.warning(NO_MEDIA_COLUMN)
        return table

    if isinstance(catalog, Path) and catalog.is_dir():
        yield _folder_source(catalog)
    else:
        with _open_copy(catalog, dataset, read) as source:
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
            names = media_names(cells[i]) if i < len(cells) else []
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
