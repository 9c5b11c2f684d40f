"""The user's table with the captions beside it."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from poet.batch.tasks import Outcome
from poet.catalog.sheet import SheetRow
from poet.catalog.table import Table, cell_text, is_blank
from poet.errors import PoetError
from poet.files import readable, replacing
from poet.sheets import WRITERS, HiddenColumn, HiddenRow


def require_new(out: Path) -> None:
    if out.suffix.lower() not in WRITERS:
        raise PoetError(f"--out takes a file that ends in one of {', '.join(WRITERS)}")
    if out.exists() or out.is_symlink():
        raise PoetError(f"{out} exists already; name a new file")


def write_output(out: Path, table: Table, outcomes: Iterable[Outcome], candidates: int, note: str) -> None:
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
                outcome.error and f"row {number}: {readable(outcome.error)}",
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
    with replacing(out) as scratch:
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
