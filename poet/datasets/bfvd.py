"""A data set released as features: a JSON index, and `<id>.npy` in a folder of frames and one of parts."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from poet.catalog.readers import read_text
from poet.catalog.table import Table
from poet.errors import PoetError
from poet.settings import Column, Dataset, Release

FIELDS: dict[Column, str] = {"aspects": "attributes", "description": "title", "split": "split"}
_SPLITS = {"0": "train", "1": "val", "2": "test", "3": "unused"}


def read_release(folder: Path, dataset: Dataset, release: Release) -> Table:
    """As a catalogue whose media are an item's two feature files."""
    try:
        index = json.loads(read_text(folder / dataset.catalog, dataset.encoding))
    except json.JSONDecodeError as error:
        raise PoetError(f"{dataset.catalog} is not JSON: {error}") from None
    if not (isinstance(index, dict) and all(isinstance(entry, dict) for entry in index.values())):
        raise PoetError(f"{dataset.catalog} must map each id to its fields")
    fields, found = FIELDS | dataset.columns, {key for entry in index.values() for key in entry}
    for column, name in fields.items():
        if name not in found:
            raise PoetError(
                f"{dataset.catalog} has no field {name!r}, only {', '.join(sorted(found))}; "
                f"name yours under datasets.NAME.columns (--column {column}=YOURS)"
            )
    rows, columns = [], [*dict.fromkeys([*fields, "id", "media"])]
    for name, entry in index.items():
        row: dict[str, Any] = {column: entry.get(key) for column, key in fields.items()}
        if isinstance(words := row["description"], list):  # already cut into words
            row["description"] = " ".join(str(word) for word in words if word is not None)
        media = [f"{release.frames}/{name}.npy", f"{release.parts}/{name}.npy"]
        row |= {"id": name, "media": media, "split": _SPLITS.get(str(row["split"]), row["split"])}
        rows.append([row[column] for column in columns])
    return Table.of(columns, rows)


def survey(folder: Path) -> tuple[str, Release]:
    """The index's name and the two folders, told apart by their arrays' dimensions."""
    if not folder.is_dir():
        raise PoetError(f"{folder} is not a folder")
    by_rank: dict[int, list[str]] = {2: [], 3: []}
    for child in sorted(folder.iterdir()):
        if example := next(child.glob("[!.]*.npy"), None):
            try:
                by_rank.setdefault(np.load(example, mmap_mode="r").ndim, []).append(child.name)
            except (ValueError, EOFError):
                raise PoetError(f"{example} is not a NumPy array") from None
    wanted = {
        "JSON index": sorted(path.name for path in folder.glob("[!.]*.json")),
        "folder of frames x features arrays": by_rank[2],
        "folder of frames x parts x features arrays": by_rank[3],
    }
    for what, names in wanted.items():
        if len(names) != 1:
            raise PoetError(f"{folder} must hold one {what}, and holds {', '.join(names) or 'none'}")
    (index,), (frames,), (parts,) = wanted.values()
    return index, Release(frames=frames, parts=parts)
