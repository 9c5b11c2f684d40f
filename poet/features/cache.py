"""Extracted features by media content. It lives outside DVC's graph, which deletes outputs before a rerun."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from poet.features.store import Rows
from poet.storage import Folder

Unread = list[tuple[int, str]]  # for each file that gave no frame: its position among the item's, and the reason


@dataclass(frozen=True)
class FeatureCache:
    folder: Folder  # one for each extractor

    def keys(self) -> set[str]:
        return self._keys_with(".npy")

    def __getitem__(self, key: str) -> Rows:
        return np.load(io.BytesIO(self.folder.read(_file(key, ".npy"))), allow_pickle=False)

    def __setitem__(self, key: str, rows: Rows) -> None:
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
