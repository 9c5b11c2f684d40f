"""The folder of the model that a user names, and what the workspace says about using it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from poet.card import Usage, is_pretrained, model_folder
from poet.errors import PoetError
from poet.files import digest, read_json, write_json
from poet.pretrained.hub import find_pretrained, is_hub_name
from poet.settings import Search
from poet.tracking.location import is_local, local_store, store_stamp
from poet.workspace.credentials import use_running_s3
from poet.workspace.layout import Cell, Workspace
from poet.workspace.records import Evaluation, Training

_URI = re.compile(r"[a-z][a-z0-9+-]+:/")


@contextmanager
def find_model(
    path_or_uri: str | os.PathLike[str] | None, or_pretrained: bool = False, trust_code: bool = False
) -> Iterator[tuple[Path, Usage]]:
    """By default the champion of the workspace's first data set. A download lasts as long as the block."""
    name = None if path_or_uri is None else os.fspath(path_or_uri)
    workspace = Workspace.find()
    with TemporaryDirectory(prefix="poet-model-") as scratch:
        if name is None or _URI.match(name):
            folder = model_folder(_registered(name, workspace, Path(scratch)))
        else:
            folder = _named(name, or_pretrained)
        if workspace and not trust_code and not is_pretrained(folder):
            trust_code = folder.is_relative_to(local_store(workspace)) or workspace.has_run(folder)
        yield folder, Usage(_scored_with(folder), workspace.settings.guard if workspace else None, trust_code)


def _named(name: str, or_pretrained: bool) -> Path:
    folder = Path(name).expanduser().resolve()
    if not (is_hub_name(name) or is_pretrained(folder)):
        return model_folder(folder)
    if not or_pretrained:
        raise PoetError(f"{name} is not a model that Poet trained; only `poet caption` takes a pretrained one")
    return find_pretrained(name) if is_hub_name(name) else folder


def _registered(uri: str | None, workspace: Workspace | None, scratch: Path) -> Path:
    if uri and uri.startswith(("http:", "https:")):
        raise PoetError(
            f"{uri} is a web address; a model is a folder, a hub name or an MLflow URI such as models:/NAME/1"
        )
    if uri is None and workspace is None:
        raise PoetError("this is not a workspace, so there is no champion; name a model (--model)")
    note = _Note(workspace, uri) if workspace and is_local(workspace) else None
    if note and (folder := note.read()):
        return folder
    from poet.tracking import registry, store

    use_running_s3(workspace)
    store.connect(workspace, create=False)
    if workspace and uri is None:
        uri = registry.champion_uri(workspace)
    if workspace and note and (folder := registry.local_folder(workspace, str(uri))):
        note.write(folder)
        return folder
    return registry.download(str(uri), scratch)


def _scored_with(folder: Path) -> Search | None:
    """For a folder under a workspace's models/. It cannot hold them itself, or a new beam width would retrain it."""
    if len(folder.parts) < 5 or folder.parts[-4] != "models" or not folder.name.isdecimal():
        return None
    dataset, model, seed = folder.parts[-3:]
    outputs = Workspace(folder.parents[3]).outputs(Cell(dataset, model, int(seed)))
    if not (outputs.evaluation.exists() and outputs.training.exists()):
        return None
    evaluation = Evaluation.load(outputs.evaluation)
    return Search(**evaluation.search) if evaluation.identity == Training.load(outputs.training).identity else None


class _Note:
    """Where a URI led, for as long as MLflow's database is untouched. Loading MLflow to ask takes seconds."""

    def __init__(self, workspace: Workspace, uri: str | None) -> None:
        self.store = local_store(workspace)
        self.path = self.store / "resolved" / f"{digest(uri, workspace.settings.matrix.datasets[0])}.json"
        self.stamp = store_stamp(workspace)

    def read(self) -> Path | None:
        stamp, folder = read_json(self.path) if self.path.exists() else (None, "")
        is_current = stamp == self.stamp and Path(folder).is_relative_to(self.store)  # a copy has its own files
        return Path(folder) if is_current and Path(folder).is_dir() else None

    def write(self, folder: Path) -> None:
        with suppress(OSError):  # a workspace may be read-only
            write_json(self.path, [self.stamp, str(folder)])
