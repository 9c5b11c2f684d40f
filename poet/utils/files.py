"""Atomic writes, JSON, format versions, digests, and a list that lives on disk."""

import hashlib
import json
import os
import tempfile
import uuid
import weakref
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from poet.errors import PoetError

# Whole-or-nothing writes, JSON, format versions and digests.

_line, _canonical = json.JSONEncoder(ensure_ascii=False).encode, json.JSONEncoder(sort_keys=True).encode


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """A scratch path that becomes `path` once written, so no reader sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, indent=1) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_json_lines(path: Path, rows: Iterable[Any]) -> None:
    with atomic_write(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(_line(row) + "\n" for row in rows)


def read_json_lines(path: Path) -> Iterator[Any]:
    with path.open(encoding="utf-8") as file:
        yield from map(json.loads, file)


def check_format(stored: dict[str, Any], version: int, path: Path | str) -> dict[str, Any]:
    """The stored mapping without its `format`, if it is `version` or older."""
    rest = dict(stored)
    if (found := rest.pop("format", None)) not in range(1, version + 1):
        raise PoetError(f"{path} has format {found}, and this release reads format {version}; upgrade Poet")
    return rest


@dataclass(frozen=True)
class Record:
    """A dataclass that is stored as JSON, with its format's version."""

    format: ClassVar[int] = 1

    def save(self, path: Path) -> None:
        write_json(path, {"format": self.format, **asdict(self)})

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**check_format(read_json(path), cls.format, path))


def digest(*values: Any) -> str:
    """128 bits that stand for JSON-like values."""
    return hashlib.sha256(_canonical(values).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def folder_digest(folder: Path) -> str:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return digest([(path.relative_to(folder).as_posix(), file_digest(path)) for path in files])


def decode_filename(text: str) -> str:
    """For a file's name that is not UTF-8, which is how a zip from a Chinese Windows unpacks."""
    try:
        return text.encode().decode()
    except UnicodeEncodeError:
        return text.encode(errors="surrogateescape").decode("gb18030", "replace")


# A list that lives in a temporary file, so that only its index takes memory.


class DiskList:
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
