"""Extracted features by media content. It lives outside DVC's graph, which deletes outputs before a rerun."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from poet.features.store import Rows
from poet.files import replacing


@dataclass(frozen=True)
class FeatureCache:
    folder: Path  # one for each extractor

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.npy"

    def __contains__(self, key: str) -> bool:
        return self._path(key).exists()

    def __getitem__(self, key: str) -> Rows:
        return np.load(self._path(key))

    def __setitem__(self, key: str, rows: Rows) -> None:
        with replacing(self._path(key)) as scratch:
            np.save(scratch, rows)
