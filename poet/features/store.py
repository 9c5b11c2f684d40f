"""A data set's features as half-precision .npy shards, read by memory map.

A row is one frame: its frame vector, then its part vectors. An item is a run of rows.
"""

import io
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poet.catalog.items import Item
from poet.utils.files import check_format, digest, file_digest, read_json, write_json
from poet.utils.storage import Folder
from poet.vision.spec import ExtractorSpec

FORMAT = 1
ITEMS_PER_SHARD = 1024

Features = NDArray[np.float16]


@dataclass(frozen=True)
class FeatureLayout:
    frame_dim: int
    parts: int
    part_dim: int

    @classmethod
    def of(cls, spec: ExtractorSpec) -> "FeatureLayout":
        return cls(spec.dim, spec.parts, spec.part_dim)


def write_store(folder: Path, layout: FeatureLayout, ids: Sequence[str], rows_of: Callable[[str], Features]) -> None:
    """An id's hash picks its shard, so a new item changes one shard and DVC keeps the others once."""
    count = 1 << (len(ids) // ITEMS_PER_SHARD).bit_length()
    members = defaultdict(list)
    for item_id in sorted(ids):
        members[int(digest(item_id), 16) % count].append(item_id)
    folder.mkdir(parents=True, exist_ok=True)
    index = {}
    for shard, shard_ids in sorted(members.items()):
        with ThreadPoolExecutor(16) as pool:  # they may come from S3
            blocks, start = list(pool.map(rows_of, shard_ids)), 0
        for item_id, block in zip(shard_ids, blocks, strict=True):
            index[item_id] = (shard, start, len(block))
            start += len(block)
        np.save(_shard_path(folder, shard), np.concatenate(blocks, dtype=np.float16))
    write_json(folder / "index.json", {"format": FORMAT, "layout": asdict(layout), "items": index})


def _shard_path(folder: Path, shard: int) -> Path:
    return folder / f"shard-{shard:05}.npy"


@lru_cache(maxsize=1)
def _read_index(folder: Path, _content: str) -> dict[str, Any]:
    """A stage and the job that it runs share one copy, as this is what grows with the store."""
    return check_format(read_json(folder / "index.json"), FORMAT, folder)


class FeatureStore:
    def __init__(self, folder: Path) -> None:
        stored = _read_index(folder, file_digest(folder / "index.json"))
        self.layout = FeatureLayout(**stored["layout"])
        self._index: dict[str, list[int]] = stored["items"]
        shards = {shard for shard, _, _ in self._index.values()}
        self._shards = {shard: np.load(_shard_path(folder, shard), mmap_mode="r") for shard in shards}

    def __contains__(self, item_id: str) -> bool:
        return item_id in self._index

    def __getitem__(self, item_id: str) -> Features:
        shard, start, count = self._index[item_id]
        return self._shards[shard][start : start + count]

    def usable(self, items: Iterable[Item]) -> Iterator[Item]:
        """Those whose media could be read."""
        return (item for item in items if item.id in self)

    def split(self, items: Iterable[Item], name: str) -> list[Item]:
        return [item for item in self.usable(items) if item.split == name]


# Extracted features by media content. It lives outside DVC's graph, which deletes outputs before a rerun.

Unread = list[tuple[int, str]]  # for each file that gave no frame: its position among the item's, and the reason


@dataclass(frozen=True)
class FeatureCache:
    folder: Folder  # one for each extractor

    def keys(self) -> set[str]:
        return self._keys_with(".npy")

    def __getitem__(self, key: str) -> Features:
        return np.load(io.BytesIO(self.folder.read(_file(key, ".npy"))), allow_pickle=False)

    def __setitem__(self, key: str, rows: Features) -> None:
        np.save(content := io.BytesIO(), rows)
        self.folder.write(_file(key, ".npy"), content.getvalue())

    def save_unread(self, key: str, unread: Unread) -> None:
        """Call it before the rows are saved, so that they are never found without it."""
        self.folder.write(_file(key, ".json"), json.dumps(unread).encode())

    def load_unread(self, keys: set[str]) -> dict[str, Unread]:
        """For those of the keys that have any."""
        found = sorted(keys & self._keys_with(".json"))
        with ThreadPoolExecutor(16) as pool:  # they may come from S3
            contents = pool.map(self.folder.read, [_file(key, ".json") for key in found])
            return dict(zip(found, map(json.loads, contents), strict=True))

    def _keys_with(self, suffix: str) -> set[str]:
        return {name.removesuffix(suffix) for name in self.folder.file_names() if name.endswith(suffix)}


def _file(key: str, suffix: str) -> str:
    return f"{key[:2]}/{key}{suffix}"
