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

DIGEST_LENGTH = 32  # hex digits, so 128 bits

_to_json_line = json.JSONEncoder(ensure_ascii=False).encode
_to_canonical_json = json.JSONEncoder(sort_keys=True).encode
_to_compact_json = json.JSONEncoder(separators=(",", ":")).encode


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` once written, so no reader sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_write(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    """Write indented JSON atomically."""
    write_text(path, json.dumps(value, ensure_ascii=False, indent=1) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_json_lines(path: Path, rows: Iterable[Any]) -> None:
    """Write one JSON value to a line, atomically."""
    with atomic_write(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(_to_json_line(row) + "\n" for row in rows)


def read_json_lines(path: Path) -> Iterator[Any]:
    with path.open(encoding="utf-8") as file:
        yield from map(json.loads, file)


def check_format(stored: dict[str, Any], version: int, path: Path | str) -> dict[str, Any]:
    """Return the stored mapping without its `format`. Raises PoetError unless that is `version` or older."""
    rest = dict(stored)
    found = rest.pop("format", None)
    if found not in range(1, version + 1):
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
    """Return a hash of JSON-like values. The order of a mapping's keys does not count."""
    return hashlib.sha256(_to_canonical_json(values).encode()).hexdigest()[:DIGEST_LENGTH]


def file_digest(path: Path) -> str:
    """Return a hash of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def folder_digest(folder: Path) -> str:
    """Return a hash of the names and contents of a folder's files, at any depth."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return digest([(path.relative_to(folder).as_posix(), file_digest(path)) for path in files])


def decode_filename(text: str) -> str:
    """Return a file's name as valid text. One that is not UTF-8 is read as GB18030, as in a Chinese Windows zip."""
    try:
        return text.encode().decode()
    except UnicodeEncodeError:
        return text.encode(errors="surrogateescape").decode("gb18030", "replace")


class DiskList:
    """A read-only list of JSON-like records in a temporary file, so that only its index takes memory."""

    def __init__(self, records: Iterable[Any]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets = array("q", [0])
        for record in records:
            size = self._file.write(_to_compact_json(record).encode())
            self._offsets.append(self._offsets[-1] + size)
        self._file.flush()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> Any:
        start = self._offsets[index]
        size = self._offsets[index + 1] - start
        return json.loads(os.pread(self._file.fileno(), size, start))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))
