"""The local services' passwords, and the file through which other shells and stages find those services."""

import os
import secrets
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from poet.errors import PoetError
from poet.privacy import QUIET
from poet.workspace.layout import Workspace

USER = BUCKET = "poet"


def write_private(path: Path, text: str) -> None:
    """Readable by its owner alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)
    path.write_text(text)


def secret(workspace: Workspace, name: str) -> str:
    """Made at first use, and kept so that a browser's saved password goes on working."""
    if not (path := workspace.private / "secrets" / name).exists():
        write_private(path, secrets.token_hex(16))
    return path.read_text()


def _lock(workspace: Workspace) -> FileLock:
    return FileLock(workspace.private / "up.lock", timeout=0)


@contextmanager
def only_server(workspace: Workspace) -> Iterator[None]:
    try:
        lock = _lock(workspace).acquire(timeout=1)
    except Timeout:
        raise PoetError("`poet up` is running in this workspace already") from None
    with lock:
        (workspace.private / "env").unlink(missing_ok=True)
        try:
            yield
        finally:
            (workspace.private / "env").unlink(missing_ok=True)


def publish_environment(workspace: Workspace, values: Mapping[str, str]) -> None:
    lines = {name: os.environ[name] for name in QUIET} | dict(values)
    write_private(workspace.private / "env", "".join(f"export {k}={shlex.quote(v)}\n" for k, v in lines.items()))


def use_running_s3(workspace: Workspace | None) -> None:
    """While `poet up --s3` runs, every command in its workspace uses that storage, sourced or not."""
    if workspace is None or "POET_STORAGE" in os.environ or not (workspace.private / "env").exists():
        return
    try:
        with _lock(workspace):
            return  # the file was left by a server that was killed
    except Timeout:
        pairs = (word.split("=", 1) for word in shlex.split((workspace.private / "env").read_text())[1::2])
        os.environ.update((name, value) for name, value in pairs if name.startswith(("AWS_", "POET_STORAGE")))
