"""A catalogue job's files: the rows to caption, the journal of progress, and the output."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from poet.catalog.cells import SheetRow, require_values
from poet.catalog.rows import read_aspects, read_descriptions
from poet.catalog.source import CatalogSource
from poet.catalog.table import Table, cell_text, identifier, is_blank
from poet.catalog.writers import MAX_WORKBOOK_CELL, WRITERS, HiddenColumn, HiddenRow, as_text
from poet.errors import PoetError
from poet.text.aspects import Aspect
from poet.utils.files import atomic_write, decode_filename, digest
from poet.utils.storage import Location

# A catalogue's rows as work for a captioner, and what comes of each.


class RowTask(NamedTuple):
    row: int
    media: list[Location]
    aspects: list[Aspect]
    stamp: str  # of its local files' sizes and times, so that a replaced clip is captioned again


class RowResult(NamedTuple):
    captions: list[str]
    error: str = ""
    unused_aspects: list[str] = []  # noqa: RUF012
    unread_media: list[str] = []  # noqa: RUF012


def read_tasks(source: CatalogSource, for_workbook: bool = False) -> Iterator[tuple[int, RowTask | RowResult]]:
    """For every row that is not empty; one that cannot be captioned has its outcome already."""
    for number, cells in source.table.below_header():
        row = source.table.named(cells)
        try:
            require_values(row, ("id", "media", "aspects"))
            identifier(row.get("id", ""))  # one that was rounded would label the caption wrongly
            media = [source.find_media.locate(name) for name in source.find_media(row)]
            media = [place.absolute() if isinstance(place, Path) else place for place in media]
            aspects = read_aspects(row)
            read_descriptions(row)  # for its limit: the output is a catalogue too
            if for_workbook:
                _require_fit(source.table.header, cells)
            yield number, RowTask(int(number), media, aspects, digest(list(map(_stamp, media))))
        except PoetError as error:
            yield number, RowResult([], str(error))


def _require_fit(header: Sequence[Any], cells: Sequence[Any]) -> None:
    for name, cell in zip(header, cells, strict=False):
        if len(as_text(cell)) > MAX_WORKBOOK_CELL:
            raise PoetError(
                f"{name} is cut to the {MAX_WORKBOOK_CELL:,} characters that a workbook's cell holds; "
                "shorten it, or write .csv or .jsonl"
            )


def _stamp(place: Location) -> Any:
    with suppress(OSError, ValueError):
        status = os.stat(place)  # noqa: PTH116  (an address is no path)
        return status.st_size, status.st_mtime_ns
    return None


# The outcomes so far, kept beside the output until it is written, so that a stopped job carries on.

FORMAT = "1"


class Journal:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database

    def has(self, task: RowTask) -> bool:
        """A row that failed is tried again, since its file may have been put right."""
        query = "SELECT 1 FROM outcomes WHERE row = ? AND stamp = ? AND succeeded"
        return bool(self.database.execute(query, (task.row, task.stamp)).fetchone())

    def add(self, done: Iterable[tuple[RowTask, RowResult]]) -> None:
        with self.database:
            rows = [(task.row, task.stamp, not outcome.error, json.dumps(outcome)) for task, outcome in done]
            self.database.executemany("REPLACE INTO outcomes VALUES (?, ?, ?, ?)", rows)

    def outcome(self, row: int) -> RowResult:
        return RowResult(
            *json.loads(self.database.execute("SELECT * FROM outcomes WHERE row = ?", (row,)).fetchone()[3])
        )


@contextmanager
def journal_for(out: Path, identity: Mapping[str, str]) -> Iterator[Journal]:
    """It is deleted when the block ends well. `identity` names all that a resumed job must share with the first."""
    path, identity = out.with_name(f"{out.name}.progress"), {"format": FORMAT, **identity}
    out.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            database.executescript(
                """PRAGMA locking_mode = EXCLUSIVE;
                BEGIN EXCLUSIVE;
                CREATE TABLE IF NOT EXISTS job (name TEXT PRIMARY KEY, value TEXT);
                CREATE TABLE IF NOT EXISTS outcomes (row INTEGER PRIMARY KEY, stamp, succeeded, outcome);
                COMMIT;"""
            )
            has_work = database.execute("SELECT 1 FROM outcomes WHERE succeeded").fetchone()
            if has_work and (
                changed := [
                    name for name, value in database.execute("SELECT * FROM job") if identity.get(name) != value
                ]
            ):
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


# The user's table with the captions beside it.


def require_new(out: Path) -> None:
    if out.suffix.lower() not in WRITERS:
        raise PoetError(f"--out takes a file that ends in one of {', '.join(WRITERS)}")
    if out.exists() or out.is_symlink():
        raise PoetError(f"{out} exists already; name a new file")


def write_output(out: Path, table: Table, outcomes: Iterable[RowResult], candidates: int, note: str) -> None:
    """JSON Lines always has `id`, and keeps lists as lists and empty fields out.

    A workbook hides the rows and columns that the input hid. Other formats cannot, and leave out hidden columns.
    """
    suffix = out.suffix.lower()
    is_json = suffix == ".jsonl"
    id_at = table.columns["id"]
    adds_id = is_json and table.header[id_at] != "id"
    kept = range(len(table.header)) if suffix == ".xlsx" else _shown_columns(table)
    captions = ["caption", *(f"caption_{number}" for number in range(2, candidates + 1))]
    added = [*captions, "error", "unused_aspects", "unread_media"]
    if table.parts:
        added.append("sheet")
    if note:
        added.append("note")

    def rows() -> Iterator[list[Any]]:
        for (number, cells), outcome in zip(table.below_header(), outcomes, strict=True):
            own = [*cells, *[None] * len(table.header)]
            own[id_at] = "" if is_blank(own[id_at]) else cell_text(own[id_at])
            remarks = [
                outcome.error and f"row {number}: {decode_filename(outcome.error)}",
                outcome.unused_aspects if is_json else "|".join(outcome.unused_aspects),
                outcome.unread_media if is_json else "|".join(outcome.unread_media),
            ]
            row = [own[id_at]] if adds_id else []
            row += (own[i] for i in kept)
            row += [*outcome.captions, *[None] * candidates][:candidates]
            row += (remark or (... if is_json else None) for remark in remarks)
            if isinstance(number, SheetRow):
                row.append(number.sheet)
            if note:
                row.append(note)
            yield HiddenRow(row) if number in table.hidden_rows else row

    first = ["id"] if adds_id else []
    names = _column_names(table, taken={*first, *added})
    header = [*first, *(names[i] for i in kept), *added]
    with atomic_write(out) as scratch:
        WRITERS[suffix](scratch, header, rows())
        require_new(out)  # it may have been saved there in the meantime


def _shown_columns(table: Table) -> list[int]:
    """Those that are not hidden, and those that say which product a caption is for."""
    needed = {table.columns.get(name) for name in ("id", "media", "aspects")}
    return [i for i in range(len(table.header)) if i in needed or i not in table.hidden_columns]


def _column_names(table: Table, taken: set[str]) -> list[str]:
    names: list[str] = []
    for i, cell in enumerate(table.header):
        name = f"column {i + 1}" if is_blank(cell) else cell_text(cell)
        while name in taken:
            name += " (input)"
        taken.add(name)
        names.append(HiddenColumn(name) if i in table.hidden_columns else name)
    return names
