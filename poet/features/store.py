"""Where features are kept: a data set's store, by item id, and the cache that it is built from, by media content.

Features are half-precision rows. A row is one frame: its frame vector, then its part vectors. An item is a run of rows,
and one without media has none.
"""

import io
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from poet.catalog.items import Item
from poet.utils.files import check_format, digest, file_digest, read_json, write_json
from poet.utils.storage import Folder
from poet.vision.spec import ExtractorSpec

Features = NDArray[np.float16]
Unread = list[tuple[int, str]]  # for each file that gave no frame: its position among the item's, and the reason

FORMAT = 1
INDEX_FILE = "index.json"
ITEMS_PER_SHARD = 1024
READER_THREADS = 16  # the cache may be on S3


@dataclass(frozen=True)
class FeatureLayout:
    """The sizes of the vectors in a row."""

    frame_dim: int
    parts: int
    part_dim: int

    @classmethod
    def of(cls, spec: ExtractorSpec) -> Self:
        return cls(spec.dim, spec.parts, spec.part_dim)

    def no_rows(self) -> Features:
        """Return the features of a product without media."""
        return np.zeros((0, self.frame_dim + self.parts * self.part_dim), np.float16)


class FeatureStore:
    """A data set's features by item id, read from .npy shards by memory map."""

    def __init__(self, folder: Path) -> None:
        stored = _read_index(folder, file_digest(folder / INDEX_FILE))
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
        """Yield the items that have features, which are all but those whose media could not be read."""
        return (item for item in items if item.id in self)

    def split(self, items: Iterable[Item], name: str) -> list[Item]:
        """Return the usable items of the named split."""
        return [item for item in self.usable(items) if item.split == name]


def write_store(folder: Path, layout: FeatureLayout, ids: Sequence[str], rows_of: Callable[[str], Features]) -> None:
    """Write a store of the features that `rows_of` returns for each id. It is called from several threads."""
    folder.mkdir(parents=True, exist_ok=True)
    index = {}
    for shard, shard_ids in sorted(_assign_shards(ids).items()):
        with ThreadPoolExecutor(READER_THREADS) as pool:
            blocks = list(pool.map(rows_of, shard_ids))
        start = 0
        for item_id, block in zip(shard_ids, blocks, strict=True):
            index[item_id] = (shard, start, len(block))
            start += len(block)
        np.save(_shard_path(folder, shard), np.concatenate(blocks, dtype=np.float16))
    write_json(folder / INDEX_FILE, {"format": FORMAT, "layout": asdict(layout), "items": index})


def _assign_shards(ids: Sequence[str]) -> dict[int, list[str]]:
    """Pick each id's shard by its hash, so that a new item changes one shard and DVC keeps the others once."""
    shard_count = 2 ** (len(ids) // ITEMS_PER_SHARD).bit_length()
    shards = defaultdict(list)
    for item_id in sorted(ids):
        shards[int(digest(item_id), 16) % shard_count].append(item_id)
    return shards


def _shard_path(folder: Path, shard: int) -> Path:
    return folder / f"shard-{shard:05}.npy"


@lru_cache(maxsize=1)
def _read_index(folder: Path, _digest: str) -> dict[str, Any]:
    """Read the index once for a stage and the job that it runs, as it is what grows with the store."""
    return check_format(read_json(folder / INDEX_FILE), FORMAT, folder)


@dataclass(frozen=True)
class FeatureCache:
    """One extractor's features, by a hash of the media's content.

    It lives outside DVC's graph, because DVC deletes a stage's outputs before it runs the stage again.
    """

    folder: Folder

    def keys(self) -> set[str]:
        return self._keys_with(".npy")

    def __getitem__(self, key: str) -> Features:
        content = self.folder.read(_cache_file(key, ".npy"))
        return np.load(io.BytesIO(content), allow_pickle=False)

    def __setitem__(self, key: str, rows: Features) -> None:
        buffer = io.BytesIO()
        np.save(buffer, rows)
        self.folder.write(_cache_file(key, ".npy"), buffer.getvalue())

    def save_unread(self, key: str, unread: Unread) -> None:
        """Record the files that gave no frame. Call it before the rows are saved, so that they never lack it."""
        self.folder.write(_cache_file(key, ".json"), json.dumps(unread).encode())

    def load_unread(self, keys: set[str]) -> dict[str, Unread]:
        """Return the files that gave no frame, for those of the keys that have any."""
        found = sorted(keys & self._keys_with(".json"))
        with ThreadPoolExecutor(READER_THREADS) as pool:
            contents = pool.map(self.folder.read, [_cache_file(key, ".json") for key in found])
            return dict(zip(found, map(json.loads, contents), strict=True))

    def _keys_with(self, suffix: str) -> set[str]:
        return {name.removesuffix(suffix) for name in self.folder.file_names() if name.endswith(suffix)}


def _cache_file(key: str, suffix: str) -> str:
    return f"{key[:2]}/{key}{suffix}"
