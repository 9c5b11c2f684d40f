"""From the name that a user gives a model to its folder, and to the options that the workspace sets for it."""

import os
import re
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from poet.errors import PoetError
from poet.evaluation.records import Cell, EvaluationRecord, TrainingRecord
from poet.inference.captioner import Captioner, LoadOptions
from poet.inference.loading import ModelInfo, download_from_hub, inspect_model, is_hub_name, load_captioner
from poet.models.registry import is_chat_name
from poet.settings import Search
from poet.tracking.location import is_local, local_store, store_stamp
from poet.utils.files import digest, read_json, write_json
from poet.workspace.credentials import use_running_s3
from poet.workspace.layout import Workspace

ModelName = str | os.PathLike[str] | None

NO_WORKSPACE = "this is not a workspace, so there is no champion; name a model (--model)"

_URI = re.compile(r"[a-z][a-z0-9+-]+:/")
_ALIAS_URI = re.compile(r"models:/[^/]+@[^/@]+")


@dataclass(frozen=True)
class Champion:
    """Names the champion of one of the workspace's data sets."""

    dataset: str


def open_captioner(name: ModelName | Champion, device: str | None = None, trust_code: bool = False) -> Captioner:
    """Resolve a model and load it. Any download lasts as long as the captioner."""
    with ExitStack() as download:
        folder, options = download.enter_context(resolve_model(name, trust_code))
        captioner = load_captioner(folder, replace(options, device=device))
        weakref.finalize(captioner, download.pop_all().close)
    return captioner


@contextmanager
def resolve_model(name: ModelName | Champion, trust_code: bool = False) -> Iterator[tuple[Path, LoadOptions]]:
    """Yield the folder of a path, an MLflow URI, a hub name or `openai:NAME`, with the options to load it with.

    None is the champion of the workspace's first data set. A download from MLflow lasts as long as the block.
    """
    workspace = Workspace.find()
    with TemporaryDirectory(prefix="poet-model-") as scratch:
        model = inspect_model(_find_folder(name, workspace, Path(scratch)))
        options = LoadOptions(
            search=_search_it_was_scored_with(model.folder),
            guard=workspace.settings.guard if workspace else None,
            trust_code=trust_code or _is_trusted(workspace, model),
        )
        yield model.folder, options


def is_alias(name: str | None) -> bool:
    """Return whether a name may come to mean another model: None, which is the champion, or `models:/NAME@ALIAS`."""
    return name is None or bool(_ALIAS_URI.fullmatch(name))


def pin_version(name: str | None) -> str:
    """Return the URI of the version that an alias means now, and any other name as it is. Raises PoetError."""
    if name is not None and not is_alias(name):
        return name
    workspace = Workspace.find()
    if name is None and workspace is None:
        raise PoetError(NO_WORKSPACE)

    from poet.tracking import registry, store

    with store.translate_mlflow_errors():
        client = store.connect(workspace, create=False)
        uri = registry.champion_uri(workspace) if workspace and name is None else str(name)
        model, _, alias = uri.removeprefix("models:/").rpartition("@")
        return registry.Version.of(client.get_model_version_by_alias(model, alias)).uri


def _find_folder(path_or_uri: ModelName | Champion, workspace: Workspace | None, scratch: Path) -> Path:
    if isinstance(path_or_uri, Champion):
        return _registered_folder(None, workspace, scratch, path_or_uri.dataset)
    name = None if path_or_uri is None else os.fspath(path_or_uri)
    if name and is_chat_name(name):  # before the URIs, since a server may name its model by a path
        from poet.workspace.chat import assemble_chat_model  # which needs torch

        return assemble_chat_model(name, workspace, scratch)
    if name is None or _URI.match(name):
        return _registered_folder(name, workspace, scratch)
    if is_hub_name(name):
        return download_from_hub(name)
    return Path(name).expanduser().resolve()


def _is_trusted(workspace: Workspace | None, model: ModelInfo) -> bool:
    """Return whether the workspace registered this model, or has run its source before."""
    if workspace is None:
        return False
    return model.folder.is_relative_to(local_store(workspace)) or workspace.trusts_source(model.source)


def _registered_folder(uri: str | None, workspace: Workspace | None, scratch: Path, dataset: str | None = None) -> Path:
    if uri and uri.startswith(("http:", "https:")):
        raise PoetError(
            f"{uri} is a web address; a model is a folder, a hub name or an MLflow URI such as models:/NAME/1"
        )
    if uri is None and workspace is None:
        raise PoetError(NO_WORKSPACE)

    cache = _ResolvedCache(workspace, uri or dataset) if workspace and is_local(workspace) else None
    if cache and (folder := cache.read()):
        return folder

    from poet.tracking import registry, store

    use_running_s3(workspace)
    store.connect(workspace, create=False)
    if workspace and uri is None:
        uri = registry.champion_uri(workspace, dataset)
    if workspace and cache and (folder := registry.local_folder(workspace, str(uri))):
        cache.write(folder)
        return folder
    return registry.download(str(uri), scratch)


def _search_it_was_scored_with(folder: Path) -> Search | None:
    """Return the search settings of a cell's evaluation, or None if the folder is no scored cell's.

    The folder cannot hold these settings itself, or a new beam width would train it again.
    """
    is_cell = folder.match("models/*/*/*") and folder.name.isdecimal()  # models/DATASET/MODEL/SEED
    if not is_cell:
        return None
    dataset, model, seed = folder.parts[-3:]
    outputs = Workspace(folder.parents[3]).outputs(Cell(dataset, model, int(seed)))
    if not (outputs.evaluation.exists() and outputs.training.exists()):
        return None
    evaluation = EvaluationRecord.load(outputs.evaluation)
    if evaluation.identity != TrainingRecord.load(outputs.training).identity:
        return None
    return Search(**evaluation.search)


class _ResolvedCache:
    """Remembers a URI's folder while MLflow's database is untouched, because importing MLflow takes seconds."""

    def __init__(self, workspace: Workspace, uri: str | None) -> None:
        self.store = local_store(workspace)
        self.path = self.store / "resolved" / f"{digest(uri, workspace.settings.matrix.datasets[0])}.json"
        self.stamp = store_stamp(workspace)

    def read(self) -> Path | None:
        if not self.path.exists():
            return None
        stamp, name = read_json(self.path)
        folder = Path(name)
        is_current = stamp == self.stamp and folder.is_relative_to(self.store)  # a copied workspace has its own files
        return folder if is_current and folder.is_dir() else None

    def write(self, folder: Path) -> None:
        with suppress(OSError):  # a workspace may be read-only
            write_json(self.path, [self.stamp, str(folder)])
