"""Captions for a whole catalogue: one line out for each row in, in order, with failures marked."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from poet.captioner import SYNTHETIC_NOTE, Captioner
from poet.catalog.rows import cell_text, parse_row
from poet.catalog.table import Table
from poet.errors import PoetError
from poet.files import write_json_lines

ROWS_PER_BATCH = 32


def caption_catalog(captioner: Captioner, table: Table, folder: Path, out: Path) -> int:
    """Gives the number of rows that failed."""
    label, failed = {"note": SYNTHETIC_NOTE} if captioner.card.synthetic else {}, 0
    if label:
        logging.getLogger("poet").warning(SYNTHETIC_NOTE)

    def lines() -> Iterator[dict[str, Any]]:
        nonlocal failed
        for start in range(0, len(table.rows), ROWS_PER_BATCH):
            for line in _caption_rows(captioner, table.rows[start : start + ROWS_PER_BATCH], folder):
                failed += "error" in line
                yield line | label

    write_json_lines(out, tqdm(lines(), "captioning", len(table.rows), unit="row", disable=None))
    return failed


def _caption_rows(captioner: Captioner, rows: list[tuple[int, dict[str, Any]]], folder: Path) -> list[dict[str, Any]]:
    extractor, ready = captioner.extractor, []
    lines: list[dict[str, Any]] = [{"id": cell_text(row.get("id", "")), "caption": None} for _, row in rows]
    for line, (number, row) in zip(lines, rows, strict=True):
        try:
            item = parse_row(row | {"split": ""}, number, need_description=False)
            pictures = extractor.read([folder / name for name in item.media], captioner.card.sizes.frames)
            ready.append((line, pictures, item.aspects))
        except PoetError as error:
            line["error"] = f"row {number}: {error}"
    if ready:
        targets, clips, aspects = zip(*ready, strict=True)
        for line, text, listed in zip(targets, captioner.write(extractor.encode(clips), aspects), aspects, strict=True):
            line["caption"] = text
            if unused := captioner.unused(listed):
                line["unused_aspects"] = unused
    return lines
