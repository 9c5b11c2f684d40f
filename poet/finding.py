"""The folder of the model that a user names."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from poet.card import model_folder
from poet.errors import PoetError
from poet.files import digest, read_json, write_json
from poet.tracking.location import champion_uri, local_store, local_uri, tracking_uri
from poet.workspace.credentials import use_running_s3
from poet.workspace.layout import Workspace

_URI = re.compile(r"[a-z][a-z0-9+-]+:/")


@contextmanager
def find_model(path_or_uri: str | os.PathLike[str] | None) -> Iterator[Path]:
    """By default the champion of the workspace's first data set. A download lasts as long as the block."""
    if path_or_uri is not None and not _URI.match(os.fspath(path_or_uri)):
        yield model_folder(Path(path_or_uri).expanduser().resolve())
        return
    if (workspace := Workspace.find()) is None and path_or_uri is None:
        raise PoetError("this is not a workspace, so there is no champion; name a model (--model)")
    uri = champion_uri(workspace.settings.matrix.datasets[0]) if workspace and path_or_uri is None else str(path_or_uri)
    is_local = workspace and tracking_uri(workspace) == local_uri(workspace)
    note = _Note(local_store(workspace), uri) if workspace and is_local else None
    if note and (folder := note.read()):
        yield model_folder(folder)
        return
    from poet.tracking import registry, store

    use_running_s3(workspace)
    store.connect(workspace, create=False)
    if workspace and note and (folder := registry.local_folder(workspace, uri)):
        note.write(folder)
        yield model_folder(folder)
        return
    with TemporaryDirectory(prefix="poet-model-") as scratch:
        yield model_folder(registry.download(uri, Path(scratch)))


class _Note:
    """Where a URI led, for as long as MLflow's database is untouched. Loading MLflow to ask takes seconds."""

    def __init__(self, store: Path, uri: str) -> None:
        self.path = store / "resolved" / f"{digest(uri)}.json"
        self.stamp = [
            [(status := file.stat()).st_mtime_ns, status.st_size] for file in sorted(store.glob("mlflow.db*"))
        ]

    def read(self) -> Path | None:
        stamp, folder = read_json(self.path) if self.path.exists() else (None, "")
        return Path(folder) if stamp == self.stamp and Path(folder).is_dir() else None

    def write(self, folder: Path) -> None:
        with suppress(OSError):  # a workspace may be read-only
            write_json(self.path, [self.stamp, str(folder)])
