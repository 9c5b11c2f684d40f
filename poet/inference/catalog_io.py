"""A catalogue job's files: the rows to caption, the journal of its progress, and the output."""

import base64
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from poet.catalog.cells import SheetRow, cell_text, identifier, is_blank, link_target, require_values
from poet.catalog.items import NOTHING_TO_DESCRIBE
from poet.catalog.rows import read_aspects, read_descriptions
from poet.catalog.source import CatalogSource
from poet.catalog.table import Table
from poet.catalog.writers import (
    MAX_WORKBOOK_CELL,
    WRITERS,
    Flag,
    HiddenColumn,
    HiddenRow,
    Paragraph,
    TextRun,
    Thumbnail,
    as_text,
)
from poet.details.caption import Caption, Reason
from poet.errors import PoetError
from poet.inference.doubts import list_doubts, mark_doubts
from poet.text.aspects import Aspect
from poet.text.segmentation import language_of
from poet.utils.files import atomic_write, decode_filename, digest
from poet.utils.storage import Location

JOURNAL_FORMAT = "1"
JOURNAL_SCHEMA = """
    PRAGMA locking_mode = EXCLUSIVE;
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS job (name TEXT PRIMARY KEY, value TEXT);
    CREATE TABLE IF NOT EXISTS outcomes (row INTEGER PRIMARY KEY, stamp, succeeded, outcome);
    COMMIT;
"""
PRODUCT_COLUMNS = ("id", "media", "aspects")
REVIEW_COLUMNS = ("confidence", "needs_review", "doubts")  # after each caption
MAX_THUMBNAILS = 5_000  # a workbook's pictures are all held in memory, by its writer and by a spreadsheet


class RowTask(NamedTuple):
    """A row that can be captioned."""

    row: int
    media: list[Location]
    aspects: list[Aspect]
    stamp: str  # of its local files' sizes and times, so that a replaced clip is captioned again
    wants_thumbnail: bool = False
    dead_links: Sequence[str] = ()  # each with its reason


class RowResult(NamedTuple):
    """A row's captions, or the reason that it has none. The journal stores the fields by position."""

    captions: list[Caption]
    error: str = ""
    unused_aspects: list[str] = []  # noqa: RUF012
    unread_media: list[str] = []  # noqa: RUF012
    thumbnail: bytes = b""  # a JPEG
    further: list[list[Caption]] = []  # noqa: RUF012  (the captions of each further column)

    @property
    def needs_review(self) -> bool:
        return any(captions[0].needs_review for captions in (self.captions, *self.further) if captions)

    def with_column(self, name: str, result: "RowResult") -> Self:
        """Return this result with that of a further column. The first error stands for the row."""
        error = self.error or (result.error and f"{name}: {result.error}")
        return self._replace(error=error, further=[*self.further, result.captions])

    def to_json(self) -> list[Any]:
        captions = [caption.to_json() for caption in self.captions]
        thumbnail = base64.b64encode(self.thumbnail).decode()
        further = [[caption.to_json() for caption in column] for column in self.further]
        return [captions, self.error, self.unused_aspects, self.unread_media, thumbnail, further]

    @classmethod
    def from_json(cls, stored: list[Any]) -> Self:
        """An older journal lacks the last fields, and has the captions as bare text."""
        fields = dict(zip(cls._fields, stored, strict=False))
        result = cls(**fields)
        captions = list(map(_stored_caption, stored[0]))
        further = [list(map(_stored_caption, column)) for column in fields.get("further", ())]
        return result._replace(captions=captions, thumbnail=base64.b64decode(result.thumbnail), further=further)


def _stored_caption(stored: str | dict[str, Any]) -> Caption:
    if isinstance(stored, str):
        return Caption.doubted_whole(stored, Reason.UNCHECKED, language_of(stored))
    return Caption.from_json(stored)


def read_rows(source: CatalogSource, for_workbook: bool) -> Iterator[RowTask | RowResult]:
    """Yield a task for each row that is not empty, or its error if it cannot be captioned."""
    for index, (number, cells) in enumerate(source.table.read_data_rows()):
        try:
            task = _read_task(source, int(number), cells)
            if for_workbook:
                _require_fit_in_workbook(source.table.header, cells)
            yield task._replace(wants_thumbnail=for_workbook and index < MAX_THUMBNAILS)
        except PoetError as error:
            yield RowResult([], str(error))


def _read_task(source: CatalogSource, number: int, cells: Sequence[Any]) -> RowTask:
    row = source.table.cells_by_column(cells)
    require_values(row, PRODUCT_COLUMNS)
    identifier(row.get("id", ""))  # raises for an id that was rounded, which would label the caption wrongly
    files = [source.find_media.locate(name) for name in source.find_media(row)]
    files = [file.absolute() if isinstance(file, Path) else file for file in files]
    aspects = read_aspects(row)
    if not files and not aspects:
        raise PoetError(NOTHING_TO_DESCRIBE)
    read_descriptions(row)  # raises past their limit, since the output is a catalogue too
    stamp = digest(list(map(_size_and_time, files)))
    return RowTask(number, files, aspects, stamp, dead_links=source.find_media.dead_links(row))


def _require_fit_in_workbook(header: Sequence[Any], cells: Sequence[Any]) -> None:
    for name, cell in zip(header, cells, strict=False):
        if len(as_text(cell)) > MAX_WORKBOOK_CELL:
            raise PoetError(
                f"{name} is cut to the {MAX_WORKBOOK_CELL:,} characters that a workbook's cell holds; "
                "shorten it, or write .csv or .jsonl"
            )


def _size_and_time(file: Location) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = os.stat(file)  # noqa: PTH116  (an address is no path)
        return status.st_size, status.st_mtime_ns
    return None


class Journal:
    """The results so far. It lies beside the output until that is written, so that a stopped job carries on."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database

    def has(self, task: RowTask) -> bool:
        """Whether the row is done. One that failed is tried again, since its file may have been put right."""
        query = "SELECT 1 FROM outcomes WHERE row = ? AND stamp = ? AND succeeded"
        return bool(self.database.execute(query, (task.row, task.stamp)).fetchone())

    def add(self, finished: Iterable[tuple[RowTask, RowResult]]) -> None:
        rows = [(task.row, task.stamp, not result.error, json.dumps(result.to_json())) for task, result in finished]
        with self.database:
            self.database.executemany("REPLACE INTO outcomes VALUES (?, ?, ?, ?)", rows)

    def result(self, row: int) -> RowResult:
        (stored,) = self.database.execute("SELECT outcome FROM outcomes WHERE row = ?", (row,)).fetchone()
        return RowResult.from_json(json.loads(stored))


@contextmanager
def open_journal(out: Path, identity: Mapping[str, str]) -> Iterator[Journal]:
    """Open the journal of an output file, and delete it when the block ends well.

    `identity` names all that a resumed job must share with the first. Raises PoetError if any of it differs.
    """
    path = out.with_name(f"{out.name}.progress")
    identity = {"format": JOURNAL_FORMAT, **identity}
    out.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            database.executescript(JOURNAL_SCHEMA)
            has_work = database.execute("SELECT 1 FROM outcomes WHERE succeeded").fetchone()
            changed = [name for name, value in database.execute("SELECT * FROM job") if identity.get(name) != value]
            if has_work and changed:
                raise PoetError(
                    f"{path} is from a job with another {changed[0]}; delete it to start anew, or name another --out"
                )
            with database:
                database.executemany("REPLACE INTO job VALUES (?, ?)", identity.items())
            yield Journal(database)
            path.unlink()
    except sqlite3.Error as error:
        cause = "another job is writing to it" if "locked" in str(error) else error
        raise PoetError(f"{path}: {cause}") from None


def require_new_output(out: Path) -> None:
    """Raise PoetError unless `out` is a new file in a format that can be written."""
    if out.suffix.lower() not in WRITERS:
        raise PoetError(f"--out takes a file that ends in one of {', '.join(WRITERS)}")
    if out.exists() or out.is_symlink():
        raise PoetError(f"{out} exists already; name a new file")


def write_output(
    out: Path, table: Table, results: Sequence[RowResult], candidates: int, note: str, further: Sequence[str] = ()
) -> None:
    """Write the user's table with each row's result beside it. `further` names the columns after the first."""
    suffix = out.suffix.lower()
    has_thumbnails = any(result.thumbnail for result in results)
    output = _OutputTable(table, suffix, candidates, note, has_thumbnails, further)
    rows = (
        output.row(number, cells, result)
        for (number, cells), result in zip(table.read_data_rows(), results, strict=True)
    )
    with atomic_write(out) as scratch:
        WRITERS[suffix](scratch, output.header(), rows)
        require_new_output(out)  # someone may have saved a file there in the meantime


class _OutputTable:
    """The columns of the output.

    JSON Lines always has `id`, keeps lists as lists and leaves empty remarks out. A workbook marks doubted words,
    and hides the rows and columns that the input hid. Other formats cannot, so they leave hidden columns out.
    """

    def __init__(
        self, table: Table, suffix: str, candidates: int, note: str, has_thumbnails: bool, further: Sequence[str]
    ) -> None:
        self.further = further
        self.table = table
        self.candidates = candidates
        self.note = note
        self.has_thumbnails = has_thumbnails
        self.is_json = suffix == ".jsonl"
        self.is_workbook = suffix == ".xlsx"
        self.id_index = table.columns["id"]
        self.media_indices = {table.columns.get("media", -1), *table.spread.get("media", ())} - {-1}
        self.adds_id = self.is_json and table.header[self.id_index] != "id"
        needed = {table.columns.get(name) for name in PRODUCT_COLUMNS}
        left_out = set() if self.is_workbook else set(table.hidden_columns) - needed
        self.kept = [index for index in range(len(table.header)) if index not in left_out]

    def header(self) -> list[str]:
        leading = ["id"] if self.adds_id else []
        added = ["caption", *(["thumbnail"] if self.has_thumbnails else []), *REVIEW_COLUMNS]
        for number in range(2, self.candidates + 1):
            added += [f"{name}_{number}" for name in ("caption", *REVIEW_COLUMNS)]
        remarks = ["error", "unused_aspects", "unread_media"]
        if self.table.parts:
            remarks.append("sheet")
        if self.note:
            remarks.append("note")
        for column in self.further:
            added += self._further_names(column, taken={*leading, *added, *remarks})
        added += remarks
        names = self._input_names(taken={*leading, *added})
        return [*leading, *(names[index] for index in self.kept), *added]

    def row(self, number: int, cells: Sequence[Any], result: RowResult) -> list[Any]:
        cells = _padded(cells, len(self.table.header))
        product_id = "" if is_blank(cells[self.id_index]) else cell_text(cells[self.id_index])
        cells[self.id_index] = product_id
        for index in self.media_indices:
            cells[index] = link_target(cells[index])
        error = f"row {number}: {decode_filename(result.error)}" if result.error else ""

        row: list[Any] = [product_id] if self.adds_id else []
        row += [cells[index] for index in self.kept]
        best, *rest = self._column_cells(result.captions)
        row.append(best)
        if self.has_thumbnails:
            row.append(Thumbnail(result.thumbnail) if result.thumbnail else None)
        row += rest
        for captions in _padded(result.further, len(self.further)):
            row += self._column_cells(captions or [])
        row += [self._remark(remark) for remark in (error, result.unused_aspects, result.unread_media)]
        if isinstance(number, SheetRow):
            row.append(number.sheet)
        if self.note:
            row.append(self.note)
        return HiddenRow(row) if number in self.table.hidden_rows else row

    def _further_names(self, column: str, taken: set[str]) -> list[str]:
        """Return the headers for a further column: title, title_confidence and so on, then title_2 and its own."""
        while column in taken:
            column += " (written)"
        names = []
        for number in range(1, self.candidates + 1):
            name = column if number == 1 else f"{column}_{number}"
            names += [name, *(f"{name}_{review}" for review in REVIEW_COLUMNS)]
        return names

    def _column_cells(self, captions: Sequence[Caption]) -> list[Any]:
        """Return each candidate of one column, followed by its review cells."""
        best, *others = _padded(captions, self.candidates)
        cells = [self._caption_cell(best)]
        cells += self._review_cells(best) if best else [0.0, self._flag_cell(True), self._doubts_cell(None)]
        for caption in others:
            cells.append(self._caption_cell(caption))
            cells += self._review_cells(caption) if caption else [None, None, self._doubts_cell(None)]
        return cells

    def _caption_cell(self, caption: Caption | None) -> Any:
        if caption is None:
            return None
        return Paragraph(mark_doubts(caption)) if self.is_workbook else caption.text

    def _review_cells(self, caption: Caption) -> list[Any]:
        return [caption.confidence, self._flag_cell(caption.needs_review), self._doubts_cell(caption)]

    def _flag_cell(self, needs_review: bool) -> Any:
        return Flag(needs_review) if self.is_workbook else needs_review

    def _doubts_cell(self, caption: Caption | None) -> Any:
        if self.is_json:
            return caption.to_json()["doubts"] if caption else []
        lines = list_doubts(caption) if caption else []
        return Paragraph([TextRun("\n".join(lines))]) if self.is_workbook else self._remark(lines)

    def _remark(self, remark: str | list[str]) -> Any:
        if self.is_json:
            return remark or ...  # which the writer leaves out
        text = remark if isinstance(remark, str) else "|".join(remark)
        return text or None

    def _input_names(self, taken: set[str]) -> list[str]:
        names: list[str] = []
        for index, cell in enumerate(self.table.header):
            name = f"column {index + 1}" if is_blank(cell) else cell_text(cell)
            while name in taken:
                name += " (input)"
            taken.add(name)
            names.append(HiddenColumn(name) if index in self.table.hidden_columns else name)
        return names


def _padded(values: Sequence[Any], length: int) -> list[Any]:
    return [*values[:length], *[None] * (length - len(values))]
