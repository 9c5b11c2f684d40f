"""All that one `poet review` holds: the catalogue on its command line, those dropped on its page, and the model."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePath
from threading import Thread
from typing import Any, BinaryIO

from pydantic import BaseModel
from sqlalchemy import select

from poet.catalog.source import CatalogSource
from poet.catalog.writers import WRITERS
from poet.errors import PoetError
from poet.review.checking import EditChecker
from poet.review.database import Database
from poet.review.drafting import Drafter
from poet.review.dropped import PermittedMedia, open_dropped, save_dropped
from poet.review.importing import import_catalog
from poet.review.queue import NotFound, Queue
from poet.review.schema import catalogs
from poet.settings import Column, Dataset
from poet.utils.files import digest, file_digest

SHEET_HEADER = ("id", "description", "aspects", "decision", "reviewer")
REASONS_SHOWN = 5


class Catalog(BaseModel):
    key: int
    name: str
    left_out: int  # rows that name no product
    reasons: list[str]  # for the first of those
    has_import_file: bool  # whether it is a platform's export


@dataclass
class ReviewSession:
    database: Database
    drafter: Drafter
    check: EditChecker
    uploads: Path
    dataset: Dataset = field(default_factory=Dataset)  # how to read a catalogue
    usual_columns: Mapping[Column, str] = field(default_factory=dict)  # the workspace's, for a file that has them
    source: CatalogSource | None = None  # the catalogue on the command line
    origin: str = ""  # where that lies
    note: str = ""  # on the model
    column: str = "description"  # the header of what the model writes

    @property
    def identity(self) -> str:
        """Tells this review from another that a browser has met at the same address."""
        return digest(str(self.database.engine.url), self.database.shop, self.origin)

    def start(self) -> None:
        """Take in the command line's catalogue, and caption it ahead of those that were dropped beside it before."""
        if self.source:
            self._take_in(self.source)
        for row in reversed(self._rows()):
            self.drafter.add(Queue(self.database, row.key))

    def drop(self, files: Sequence[tuple[str, BinaryIO]]) -> Catalog:
        """Take in a client's catalogue and media, and start captioning. Raises PoetError for bad input."""
        file = save_dropped(files, self._open_dropped, self.uploads)
        finder = PermittedMedia()
        if self.source:
            finder.permit_catalog(self.source)
        finder.permit_folder(file.parent)
        source = self._open_dropped(file, finder)
        upload = file.relative_to(self.uploads).as_posix()
        queue = import_catalog(self.database, source, self.origin, upload)
        self.drafter.add(queue)
        return _catalog(self._row(queue.catalog))

    def catalogs(self) -> list[Catalog]:
        return list(map(_catalog, self._rows()))

    def queue(self, catalog: int) -> Queue:
        """Raises NotFound for a catalogue of another `poet review`."""
        return Queue(self.database, self._row(catalog).key)

    def write_sheet(self, catalog: int, out: Path) -> None:
        """Write the accepted texts as a table, in the format that the file's suffix names."""
        rows = [
            (product.id, product.text, "|".join(map(str, product.aspects)), product.status.value, product.reviewer)
            for product in self.queue(catalog).approved()
        ]
        WRITERS[out.suffix](out, SHEET_HEADER, rows)

    def write_import_file(self, catalog: int, folder: Path) -> Path:
        """Write the accepted texts as the file that the catalogue's platform imports, and return it."""
        upload = self._row(catalog).upload
        source = self._open_dropped(self.uploads / upload) if upload else self.source
        export = source.table.export if source else None
        if export is None:
            raise PoetError("this catalogue is no platform's export")
        out = folder / f"import{export.import_suffix}"
        column = export.column_named(self.column) or "description"
        export.write_import(out, {product.id: {column: product.text} for product in self.queue(catalog).approved()})
        return out

    def _open_dropped(self, file: Path, finder: PermittedMedia | None = None) -> CatalogSource:
        return open_dropped(file, self.dataset, self.usual_columns, finder)

    def _take_in(self, source: CatalogSource) -> None:
        """A file that is known already is only searched for changed media, which the page need not wait for."""
        reading = [repr(self.dataset), *self.usual_columns.items()]
        content = digest(file_digest(source.file), *reading) if source.file.is_file() else ""
        take_in = partial(import_catalog, self.database, source, self.origin, content=content)
        if not (content and any(row.content == content for row in self._rows())):
            take_in()
            return

        def look_for_changes() -> None:
            with suppress(PoetError):  # the server stopped first, or the database is away; the next start looks again
                self.drafter.add(take_in())

        Thread(target=look_for_changes, daemon=True).start()

    def _rows(self) -> Sequence[Any]:
        """The command line's catalogue comes first, and then the dropped ones, the latest first."""
        query = select(catalogs).filter_by(shop=self.database.shop, origin=self.origin)
        with self.database.reading() as connection:
            return connection.execute(query.order_by(catalogs.c.upload != "", catalogs.c.key.desc())).all()

    def _row(self, catalog: int) -> Any:
        row = next((row for row in self._rows() if row.key == catalog), None)
        if row is None:
            raise NotFound("this review has no such catalogue")
        return row


def _catalog(row: Any) -> Catalog:
    return Catalog(
        key=row.key,
        name=PurePath(row.upload or row.origin).name,
        left_out=len(row.left_out),
        reasons=row.left_out[:REASONS_SHOWN],
        has_import_file=row.is_export,
    )
