"""The user's table with the captions beside it."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from poet.batch.tasks import Outcome
from poet.catalog.table import Table, cell_text, is_blank
from poet.errors import PoetError
from poet.files import readable, replacing
from poet.sheets import WRITERS


def require_new(out: Path) -> None:
    if out.suffix.lower() not in WRITERS:
        raise PoetError(f"--out takes a file that ends in one of {', '.join(WRITERS)}")
    if out.exists() or out.is_symlink():
        raise PoetError(f"{out} exists already; name a new file")


def write_output(out: Path, table: Table, outcomes: Iterable[Outcome], candidates: int, note: str) -> None:
    """JSON Lines always has `id`, and keeps lists as lists and empty fields out."""
    is_json, id_at = out.suffix.lower() == ".jsonl", table.columns["id"]
    captions = ["caption", *(f"caption_{number}" for number in range(2, candidates + 1))]
    added = [*captions, "error", "unused_aspects", "unread_media", *["note"] * bool(note)]
    adds_id = is_json and table.header[id_at] != "id"

    def rows() -> Iterator[list[Any]]:
        for (number, cells), outcome in zip(table.below_header(), outcomes, strict=True):
            own = [*cells, *[None] * len(table.header)][: len(table.header)]
            own[id_at] = "" if is_blank(own[id_at]) else cell_text(own[id_at])
            remarks = [
                outcome.error and f"row {number}: {readable(outcome.error)}",
                outcome.unused_aspects if is_json else "|".join(outcome.unused_aspects),
                outcome.unread_media if is_json else "|".join(outcome.unread_media),
            ]
            written = [*outcome.captions, *[None] * candidates][:candidates]
            yield [
                *[own[id_at]] * adds_id,
                *own,
                *written,
                *(r or (... if is_json else None) for r in remarks),
                *[note] * bool(note),
            ]

    header = [*["id"] * adds_id, *_distinct(table.header, taken={*added, *["id"] * adds_id}), *added]
    with replacing(out) as scratch:
        WRITERS[out.suffix.lower()](scratch, header, rows())
        require_new(out)  # it may have been saved there in the meantime


def _distinct(header: Sequence[Any], taken: set[str]) -> Iterator[str]:
    for number, cell in enumerate(header, 1):
        name = f"column {number}" if is_blank(cell) else cell_text(cell)
        while name in taken:
            name += " (input)"
        taken.add(name)
        yield name
