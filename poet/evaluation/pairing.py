"""Captions from one JSON Lines file, matched by id with references from another."""

from collections.abc import Set
from pathlib import Path
from typing import Any

from poet.catalog.readers import read_records
from poet.errors import PoetError


def read_caption_pairs(predictions: Path, references: Path) -> tuple[list[str], list[list[str]]]:
    """Return each id's caption and its references, in the references' order.

    Raises PoetError unless both files cover the same ids, because scoring only the overlap would flatter a partial run.
    """
    captions_by_id = _read_texts_by_id(predictions)
    references_by_id = _read_texts_by_id(references)
    for item_id, captions in captions_by_id.items():
        if len(captions) > 1:
            raise PoetError(f"{predictions.name} has several captions for the id {item_id!r}")
    _refuse_missing_ids(references, captions_by_id.keys() - references_by_id.keys())
    _refuse_missing_ids(predictions, references_by_id.keys() - captions_by_id.keys())
    return [captions_by_id[item_id][0] for item_id in references_by_id], list(references_by_id.values())


def _refuse_missing_ids(path: Path, missing: Set[str]) -> None:
    if missing:
        raise PoetError(f"{path.name} lacks {len(missing):,} of the other file's ids, such as {min(missing)!r}")


def _read_texts_by_id(path: Path) -> dict[str, list[str]]:
    texts_by_id: dict[str, list[str]] = {}
    for number, raw_record in enumerate(read_records(path), 1):
        record = {key.strip().lower(): value for key, value in raw_record.items()}
        if not record:
            continue
        caption: Any = record.get("caption")
        texts = caption if isinstance(caption, list) and caption else [caption]
        if not all(isinstance(value, str) for value in (record.get("id"), *texts)):
            raise PoetError(f"line {number} of {path.name} needs an `id` and a `caption` that is text")
        texts_by_id.setdefault(record["id"].strip(), []).extend(texts)
    return texts_by_id
