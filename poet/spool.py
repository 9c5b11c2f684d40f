"""A list that lives in a temporary file, so that only its index takes memory."""

import json
import os
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Iterator
from typing import Any


class Spool:
    """Of JSON-like records."""

    def __init__(self, records: Iterable[Any]) -> None:
        self._file, self._starts = tempfile.TemporaryFile(), array("q", [0])  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for record in records:
            self._starts.append(self._starts[-1] + self._file.write(json.dumps(record, separators=(",", ":")).encode()))
        self._file.flush()

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: int) -> Any:
        start = self._starts[index]
        return json.loads(os.pread(self._file.fileno(), self._starts[index + 1] - start, start))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))
