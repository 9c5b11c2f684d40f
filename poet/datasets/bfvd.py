"""Reads a data set that was released as features, such as BFVD and FFVD.

A release is a JSON index, and `<id>.npy` in a folder of frames and in a folder of parts.
"""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from poet.catalog.readers import read_text
from poet.catalog.table import Table
from poet.errors import PoetError
from poet.settings import Column, Dataset, Release

DEFAULT_FIELDS: dict[Column, str] = {"aspects": "attributes", "description": "title", "split": "split"}
SPLIT_CODES = {"0": "train", "1": "val", "2": "test", "3": "unused"}


def read_release(folder: Path, dataset: Dataset, release: Release) -> Table:
    """Return the index as a catalogue whose media are an item's two feature files. Raises PoetError for a bad index."""
    index = _read_index(folder, dataset)
    fields = DEFAULT_FIELDS | dataset.columns
    found = {field for entry in index.values() for field in entry}
    for column, field in fields.items():
        if field not in found:
            raise PoetError(
                f"{dataset.catalog} has no field {field!r}, only {', '.join(sorted(found))}; "
                f"name yours under datasets.NAME.columns (--column {column}=YOURS)"
            )

    columns = list(dict.fromkeys([*fields, "id", "media"]))
    rows = []
    for item_id, entry in index.items():
        row: dict[str, Any] = {column: entry.get(field) for column, field in fields.items()}
        row["id"] = item_id
        row["media"] = [f"{release.frames}/{item_id}.npy", f"{release.parts}/{item_id}.npy"]
        row["split"] = SPLIT_CODES.get(str(row["split"]), row["split"])
        if isinstance(row["description"], list):  # already cut into words
            row["description"] = " ".join(str(word) for word in row["description"] if word is not None)
        rows.append([row[column] for column in columns])
    return Table.of(columns, rows)


def find_release_files(folder: Path) -> tuple[str, Release]:
    """Return the names of a release's index and of its two folders, which their arrays' dimensions tell apart.

    Raises PoetError unless there is exactly one of each.
    """
    if not folder.is_dir():
        raise PoetError(f"{folder} is not a folder")
    by_rank = _folders_by_rank(folder)
    index = _only_one(sorted(path.name for path in folder.glob("[!.]*.json")), "JSON index", folder)
    frames = _only_one(by_rank[2], "folder of frames x features arrays", folder)
    parts = _only_one(by_rank[3], "folder of frames x parts x features arrays", folder)
    return index, Release(frames=frames, parts=parts)


def _read_index(folder: Path, dataset: Dataset) -> dict[str, dict[str, Any]]:
    try:
        index = json.loads(read_text(folder / dataset.catalog, dataset.encoding))
    except json.JSONDecodeError as error:
        raise PoetError(f"{dataset.catalog} is not JSON: {error}") from None
    if not (isinstance(index, dict) and all(isinstance(entry, dict) for entry in index.values())):
        raise PoetError(f"{dataset.catalog} must map each id to its fields")
    return index


def _folders_by_rank(folder: Path) -> defaultdict[int, list[str]]:
    by_rank = defaultdict(list)
    for child in sorted(folder.iterdir()):
        example = next(child.glob("[!.]*.npy"), None)
        if example is None:
            continue
        try:
            rank = np.load(example, mmap_mode="r").ndim
        except (ValueError, EOFError):
            raise PoetError(f"{example} is not a NumPy array") from None
        by_rank[rank].append(child.name)
    return by_rank


def _only_one(names: list[str], what: str, folder: Path) -> str:
    if len(names) != 1:
        raise PoetError(f"{folder} must hold one {what}, and holds {', '.join(names) or 'none'}")
    return names[0]
