"""Extracted features by media content. It lives outside DVC's graph, which deletes outputs before a rerun."""

import io
from dataclasses import dataclass

import numpy as np

from poet.features.store import Rows
from poet.storage import Folder


@dataclass(frozen=True)
class FeatureCache:
    folder: Folder  # one for each extractor

    def keys(self) -> set[str]:
        return {name.removesuffix(".npy") for name in self.folder.file_names()}

    def __getitem__(self, key: str) -> Rows:
        return np.load(io.BytesIO(self.folder.read(f"{key[:2]}/{key}.npy")), allow_pickle=False)

    def __setitem__(self, key: str, rows: Rows) -> None:
        np.save(content := io.BytesIO(), rows)
        self.folder.write(f"{key[:2]}/{key}.npy", content.getvalue())
