"""The user's cache folder, and values kept there because each new process would take seconds to compute them."""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from poet.utils.files import digest, file_digest, read_json, write_text

MIN_CACHED_BYTES = 10**7  # a smaller file is hashed in a moment
SETTLED_SECONDS = 2  # on the coarsest file systems, two writes this close together leave the same times


def user_cache() -> Path:
    """Return Poet's folder in the user's cache folder. Raises RuntimeError if the user has no home."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "poet"


def cached_json(kind: str, key: Any, compute: Callable[[], Any]) -> Any:
    """Return the JSON-like value that is stored under a key, or else compute and store it.

    A cache that is damaged or cannot be written only costs time.
    """
    name = f"{kind}/{digest(key)}.json"
    with suppress(OSError, RuntimeError, ValueError):
        return read_json(user_cache() / name)
    value = compute()
    with suppress(OSError, RuntimeError):
        write_text(user_cache() / name, json.dumps(value, ensure_ascii=False))
    return value


def cached_file_digest(path: Path) -> str:
    """Return `file_digest`, without reading a large file again while its inode, size and times are as before."""
    status = path.stat()
    is_settled = time.time() - status.st_ctime > SETTLED_SECONDS
    if status.st_size < MIN_CACHED_BYTES or not is_settled:
        return file_digest(path)
    # A program can set the modification time back, but not the change time.
    key = [str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return cached_json("digests", key, lambda: file_digest(path))
