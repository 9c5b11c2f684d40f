"""The folder of the model that a user names."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from poet.card import is_pretrained, model_folder
from poet.errors import PoetError
from poet.files import digest, read_json, write_json
from poet.pretrained.hub import find_pretrained, is_hub_name
from poet.tracking.location import champion_uri, local_store, local_uri, tracking_uri
from poet.workspace.credentials import use_running_s3
from poet.workspace.layout import Workspace

_URI = re.compile(r"[a-z][a-z0-9+-]+:/")


@contextmanager
def find_model(path_or_uri: str | os.PathLike[str] | None, or_pretrained: bool = False) -> Iterator[Path]:
    """By default the champion of the workspace's first data set. A download lasts as long as the block."""
    if path_or_uri is not None and not _URI.match(os.fspath(path_or_uri)):
        yield _named(os.fspath(path_or_uri), or_pretrained)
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


def _named(name: str, or_pretrained: bool) -> Path:
    folder = Path(name).expanduser().resolve()
    if not (is_hub_name(name) or is_pretrained(folder)):
        return model_folder(folder)
    if not or_pretrained:
        raise PoetError(f"{name} is not a model that Poet trained; only `poet caption` takes a pretrained one")
    return find_pretrained(name) if is_hub_name(name) else folder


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
