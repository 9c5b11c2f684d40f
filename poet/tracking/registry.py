"""The model registry: one name for each data set, and its `champion` alias."""

import io
import os
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlparse

import mlflow
from mlflow import MlflowClient, MlflowException
from mlflow.entities.model_registry import ModelVersion
from mlflow.models import ModelSignature
from mlflow.store.artifact.models_artifact_repo import ModelsArtifactRepository
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

import poet
from poet.errors import PoetError
from poet.tracking.location import CHAMPION, registered_name
from poet.tracking.store import reaching_mlflow, require_reachable
from poet.workspace.layout import Workspace
from poet.workspace.records import FinishedCell

# What captioning imports. Poet's own code travels with the model: on PyPI its name is another project's.
REQUIREMENTS = (
    "av",
    "jieba",
    "numba",
    "numpy",
    "pillow",
    "pillow-heif",
    "pydantic",
    "ruamel.yaml",
    "safetensors",
    "torch",
    "transformers",
)

os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")


@dataclass(frozen=True)
class Version:
    name: str
    version: str
    validation_rows: str
    score: float

    @classmethod
    def of(cls, stored: ModelVersion) -> Self:
        tags = stored.tags
        return cls(stored.name, str(stored.version), tags.get("validation_rows", ""), float(tags.get("val_score", 0)))

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.version}"


def find(dataset: str, run_id: str) -> Version | None:
    found = MlflowClient().search_model_versions(f"name = '{registered_name(dataset)}' and run_id = '{run_id}'")
    return Version.of(found[0]) if found else None


def champion(dataset: str) -> Version | None:
    client, name = MlflowClient(), registered_name(dataset)
    version = client.get_registered_model(name).aliases.get(CHAMPION)
    return None if version is None else Version.of(client.get_model_version(name, version))


def crown(version: Version) -> None:
    MlflowClient().set_registered_model_alias(version.name, CHAMPION, version.version)


def register(folder: Path, done: FinishedCell, run_id: str, synthetic: bool) -> Version:
    evaluation = done.evaluation
    signature = ModelSignature(
        Schema(
            [ColSpec("string", "media"), *(ColSpec("string", name, required=False) for name in ("aspects", "content"))]
        ),
        Schema([ColSpec("string", "caption"), ColSpec("string", "note")]),
        ParamSchema([ParamSpec("guard", "boolean", True)]),
    )
    tags = {
        "cell": str(done.cell),
        "synthetic": str(synthetic).lower(),
        "validation_rows": evaluation.validation_rows,
        "val_metric": evaluation.selection_metric,
        "val_score": repr(evaluation.val[evaluation.selection_metric]),
    }
    mlflow.set_experiment(experiment_id=MlflowClient().get_run(run_id).info.experiment_id)
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), mlflow.start_run(run_id):
        logged = mlflow.pyfunc.log_model(
            name=done.cell.model,
            python_model=str(Path(__file__).with_name("pyfunc.py")),
            artifacts={"captioner": str(folder)},
            code_paths=[str(Path(poet.__file__).parent)],
            pip_requirements=[f"{name}=={installed_version(name).partition('+')[0]}" for name in REQUIREMENTS],
            signature=signature,
        )
        return Version.of(mlflow.register_model(logged.model_uri, registered_name(done.cell.dataset), tags=tags))


def local_folder(workspace: Workspace, uri: str) -> Path | None:
    """Where a registered model lies already, if that is on this machine."""
    with suppress(MlflowException):  # `download` reports it
        place = urlparse(ModelsArtifactRepository.get_underlying_uri(uri) if uri.startswith("models:/") else "none:")
        require_reachable(workspace, place.geturl())
        if place.scheme in ("", "file") and (folder := Path(unquote(place.path))).is_dir():
            return folder
    return None


def download(uri: str, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    try:
        with reaching_mlflow():
            return Path(mlflow.artifacts.download_artifacts(uri, dst_path=str(folder)))
    except PoetError as error:
        raise PoetError(f"cannot load {uri}: {error}") from None
