"""The model registry: one name for each data set, and its `champion` alias."""

import io
import os
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlparse

import mlflow
from mlflow import MlflowClient, MlflowException
from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.models import ModelSignature
from mlflow.store.artifact.models_artifact_repo import ModelsArtifactRepository
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array, Object, Property

import poet
from poet.errors import PoetError
from poet.inference.loading import inspect_model
from poet.tracking.location import is_local
from poet.tracking.store import experiment_id, require_reachable, translate_mlflow_errors
from poet.workspace.git import has_commit, workspace_id
from poet.workspace.layout import Workspace

CHAMPION = "champion"
OWNER_TAG = "poet.workspace"
PROMOTED_TAG = "poet.crowned"  # when a version last became champion
SCRIPT = Path(__file__).with_name("model_script.py")
# What captioning imports. Poet's own code travels with the model: on PyPI its name is another project's.
REQUIREMENTS = (
    "av",
    "filelock",
    "jieba",
    "numba",
    "numpy",
    "opencc",
    "pillow",
    "pillow-heif",
    "pydantic",
    "resiliparse",
    "ruamel.yaml",
    "safetensors",
    "scikit-learn",
    "torch",
    "transformers",
)
SIGNATURE = ModelSignature(
    inputs=Schema([ColSpec("string", name, required=False) for name in ("media", "aspects", "content")]),
    outputs=Schema(
        [
            ColSpec("string", "caption"),
            ColSpec("string", "note"),
            ColSpec("double", "confidence"),
            ColSpec("boolean", "needs_review"),
            ColSpec(Array(Object([Property("text", "string"), Property("reason", "string")])), "doubts"),
        ]
    ),
    params=ParamSchema([ParamSpec("guard", "boolean", True)]),
)
ID_CHARACTERS_IN_NAME = 8

os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")


@dataclass(frozen=True)
class Version:
    """One registered version of a model."""

    name: str
    version: str
    run_id: str
    tags: dict[str, str]

    @classmethod
    def of(cls, stored: ModelVersion) -> Self:
        return cls(stored.name, str(stored.version), stored.run_id or "", stored.tags)

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.version}"


class Registry:
    """The versions of one data set of one workspace.

    They are named `poet-DATASET`. On a shared MLflow where another workspace has that name, this one's id is added.
    """

    def __init__(self, workspace: Workspace, dataset: str) -> None:
        self.workspace = workspace
        self.client = MlflowClient()
        self.owner = workspace_id(workspace)
        self.name = f"poet-{dataset}"
        own_name = f"{self.name}-{self.owner[:ID_CHARACTERS_IN_NAME]}"
        if not is_local(workspace) and (self._find_model(own_name) or self._is_taken()):
            self.name = own_name

    def claim(self) -> None:
        """Create the registered model if need be, and mark it as this workspace's."""
        model = self._find_model(self.name)
        if model is None:
            self.client.create_registered_model(self.name, {OWNER_TAG: self.owner})
        elif model.tags.get(OWNER_TAG) != self.owner:
            self.client.set_registered_model_tag(self.name, OWNER_TAG, self.owner)

    def versions(self) -> list[Version]:
        return list(map(Version.of, self.client.search_model_versions(f"name = '{self.name}'")))

    def version_of(self, source: str) -> Version | None:
        """Return the version that was registered from a logged model, given as models:/ID."""
        stored = self.client.search_model_versions(f"name = '{self.name}'")
        return next((Version.of(version) for version in stored if version.source == source), None)

    def has_active_run(self, version: Version) -> bool:
        run = self._find_run(version.run_id)
        return run is not None and run.info.lifecycle_stage == "active"

    def champion(self) -> Version | None:
        """Return the version that has the alias `champion`, if any has."""
        model = self._find_model(self.name)
        number = model.aliases.get(CHAMPION) if model else None
        return None if number is None else Version.of(self.client.get_model_version(self.name, number))

    def last_champion(self) -> Version | None:
        """Return the version that was promoted last, whether or not it still has the alias."""
        promoted = [version for version in self.versions() if PROMOTED_TAG in version.tags]
        return max(promoted, key=lambda version: version.tags[PROMOTED_TAG], default=None)

    def promote(self, version: Version) -> None:
        """Make a version the champion."""
        self.client.set_model_version_tag(self.name, version.version, PROMOTED_TAG, datetime.now(UTC).isoformat())
        self.client.set_registered_model_alias(self.name, CHAMPION, version.version)

    def demote(self) -> None:
        """Leave the model without a champion, and without a last champion to restore."""
        for version in self.versions():
            if PROMOTED_TAG in version.tags:
                self.client.delete_model_version_tag(self.name, version.version, PROMOTED_TAG)
        self.client.delete_registered_model_alias(self.name, CHAMPION)

    def register(self, folder: Path, run_id: str, tags: dict[str, str]) -> Version:
        """Register an exported model folder with today's code. It is linked to its run, unless that was deleted."""
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), ExitStack() as stack:
            run = self._find_run(run_id)
            if run and run.info.lifecycle_stage == "active":
                mlflow.set_experiment(experiment_id=run.info.experiment_id)
                stack.enter_context(mlflow.start_run(run_id))
            else:
                mlflow.set_experiment(experiment_id=experiment_id(self.client, self.workspace, self.name))
            model_of_cell = Path(tags.get("cell", "")).parent.name  # a cell is DATASET/MODEL/SEED
            extras = ["openai"] if inspect_model(folder).is_remote else []
            logged = mlflow.pyfunc.log_model(
                name=model_of_cell or "model",
                python_model=str(SCRIPT),
                artifacts={"captioner": str(folder)},
                code_paths=[str(Path(poet.__file__).parent)],
                pip_requirements=[_pinned(name) for name in (*REQUIREMENTS, *extras)],
                signature=SIGNATURE,
            )
            return Version.of(mlflow.register_model(logged.model_uri, self.name, tags=tags))

    def _find_model(self, name: str) -> RegisteredModel | None:
        return next(iter(self.client.search_registered_models(f"name = '{name}'")), None)

    def _find_run(self, run_id: str) -> Run | None:
        try:
            return self.client.get_run(run_id) if run_id else None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    def _is_taken(self) -> bool:
        """Return whether the name belongs to another workspace."""
        model = self._find_model(self.name)
        if model is None:
            return False
        if OWNER_TAG in model.tags:
            return model.tags[OWNER_TAG] != self.owner
        # Registered before names had owners: it belongs to the repository in which its champion was trained.
        champion = self.champion()
        run = self._find_run(champion.run_id) if champion else None
        commit = run.data.tags.get("mlflow.source.git.commit") if run else None
        return bool(commit) and not has_commit(self.workspace.root, str(commit))


def champion_uri(workspace: Workspace, dataset: str | None = None) -> str:
    """Return the URI of the champion of a data set, by default the first. Raises PoetError if there is none."""
    dataset = dataset or workspace.settings.matrix.datasets[0]
    with translate_mlflow_errors():
        registry = Registry(workspace, dataset)
        if registry.champion() is None:
            raise PoetError(f"{dataset} has no champion; `dvc repro` makes one, or says why it cannot")
    return f"models:/{registry.name}@{CHAMPION}"


def local_folder(workspace: Workspace, uri: str) -> Path | None:
    """Return the folder in which a registered model lies already, if that is on this machine."""
    if not uri.startswith("models:/"):
        return None
    with suppress(MlflowException):  # `download` reports it
        source = urlparse(ModelsArtifactRepository.get_underlying_uri(uri))
        require_reachable(workspace, source.geturl())
        folder = Path(unquote(source.path))
        if source.scheme in ("", "file") and folder.is_dir():
            return folder
    return None


def download(uri: str, folder: Path) -> Path:
    """Download a model into a folder, and return its path. Raises PoetError if that fails."""
    folder.mkdir(exist_ok=True)
    try:
        with translate_mlflow_errors():
            return Path(mlflow.artifacts.download_artifacts(uri, dst_path=str(folder)))
    except PoetError as error:
        raise PoetError(f"cannot load {uri}: {error}") from None


def _pinned(package: str) -> str:
    """Return a requirement for the installed version, without a local part such as `+cpu`, which PyPI lacks."""
    public_version, _, _ = installed_version(package).partition("+")
    return f"{package}=={public_version}"
