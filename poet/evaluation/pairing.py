"""Captions from one JSON Lines file, matched by id with references from another."""

from pathlib import Path

from poet.catalog.readers import read_records
from poet.errors import PoetError


def paired_captions(predictions: Path, references: Path) -> tuple[list[str], list[list[str]]]:
    """Both must cover the same ids: scoring only the overlap would flatter a partial run."""
    written, truths = _captions_by_id(predictions), _captions_by_id(references)
    if repeated := [name for name, captions in written.items() if len(captions) > 1]:
        raise PoetError(f"{predictions.name} has several captions for the id {repeated[0]!r}")
    for path, lacking in ((references, written.keys() - truths.keys()), (predictions, truths.keys() - written.keys())):
        if lacking:
            raise PoetError(f"{path.name} lacks {len(lacking):,} of the other file's ids, such as {min(lacking)!r}")
    return [written[name][0] for name in truths], list(truths.values())


def _captions_by_id(path: Path) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for number, written in enumerate(read_records(path), 1):
        if record := {key.strip().lower(): value for key, value in written.items()}:
            texts = record.get("caption")
            texts = texts if isinstance(texts, list) and texts else [texts]
            if not all(isinstance(value, str) for value in (record.get("id"), *texts)):
                raise PoetError(f"line {number} of {path.name} needs an `id` and a `caption` that is text")
            found.setdefault(record["id"].strip(), []).extend(texts)
    return found
