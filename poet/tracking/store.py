"""Opens the tracking store, its artefacts on S3, and a data set's experiment."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest.mock import patch

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.store.artifact.artifact_repository_registry import _artifact_repository_registry
from mlflow.store.artifact.s3_artifact_repo import S3ArtifactRepository

from poet.errors import PoetError
from poet.tracking.location import follow_move, is_local, local_store, local_uri
from poet.utils.storage import AccessDenied, is_refusal, local_client_options, provider_config, shared_storage
from poet.workspace.credentials import BUCKET
from poet.workspace.layout import Workspace

# MLflow's artefacts on S3, reached with the same endpoint, keys and provider's rules as Poet's own files.


class S3Artifacts(S3ArtifactRepository):
    """MLflow's own class uses one endpoint and one pair of keys for every bucket."""

    def _get_s3_client(self) -> Any:
        if local := local_client_options(self.artifact_uri):
            return _client(**local)
        usual = super()._get_s3_client()
        endpoint = usual.meta.endpoint_url
        return _client(endpoint) if provider_config(endpoint) else usual


@cache
def _client(endpoint_url: str, **keys: str) -> Any:
    import boto3
    from botocore.config import Config

    config = Config(**provider_config(endpoint_url))
    return boto3.Session().client("s3", endpoint_url=endpoint_url, config=config, **keys)


def register_s3_artifacts() -> None:
    """For this process. As an entry point, it would load Poet into every program that imports MLflow."""
    _artifact_repository_registry.register("s3", S3Artifacts)


# Opening the tracking store, and a data set's experiment in it.

logging.getLogger("mlflow").setLevel(logging.ERROR)
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
register_s3_artifacts()


def connect(workspace: Workspace | None, create: bool = True) -> MlflowClient:
    if workspace is not None and is_local(workspace):
        if not create and not local_store(workspace).exists():
            raise PoetError("nothing has been trained in this workspace yet; run `dvc repro`")
        with patch.dict(os.environ):  # MLflow exports the address, which would then win in every other workspace
            mlflow.set_tracking_uri(local_uri(workspace))
        with _lock(workspace):  # processes that open a new database together break its migration
            follow_move(workspace)
            return MlflowClient()
    if "MLFLOW_TRACKING_URI" not in os.environ:
        raise PoetError("there is no MLflow to ask; run this in a workspace, or set MLFLOW_TRACKING_URI")
    mlflow.set_tracking_uri(os.environ["MLFLOW_TRACKING_URI"])
    return MlflowClient()


def require_reachable(workspace: Workspace, artifacts: str) -> None:
    """Without the local server's address, its bucket's name would be looked up on AWS."""
    is_local_s3 = (workspace.private / "s3").exists() and artifacts.startswith(f"s3://{BUCKET}/")
    if is_local_s3 and os.environ.get("POET_STORAGE") != f"s3://{BUCKET}":
        raise PoetError("this workspace's MLflow keeps artefacts on the local S3; start `poet up --s3`")


def _lock(workspace: Workspace) -> FileLock:
    local_store(workspace).mkdir(parents=True, exist_ok=True)
    return FileLock(local_store(workspace) / "lock")


def _own_artifacts(workspace: Workspace) -> str:
    storage = shared_storage()
    return f"{storage.location}/mlflow" if storage else (local_store(workspace) / "artifacts").as_uri()


@contextmanager
def reaching_mlflow() -> Iterator[None]:
    """Its client has by then retried for some minutes."""
    try:
        yield
    except Exception as error:
        if is_refusal(error):
            raise AccessDenied(f"MLflow's artefacts: {error}; check AWS_ENDPOINT_URL and the AWS keys") from None
        if not type(error).__module__.startswith(("mlflow", "boto")):
            raise
        raise PoetError(f"MLflow: {str(error).splitlines()[0]:.300}") from None


def experiment_id(client: MlflowClient, workspace: Workspace, name: str) -> str:
    with _lock(workspace):
        if (experiment := client.get_experiment_by_name(name)) is None:
            artifacts = _own_artifacts(workspace) if is_local(workspace) else None
            return client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})
        require_reachable(workspace, experiment.artifact_location)
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id


def runs_with_key(client: MlflowClient, experiment: str, key: str) -> list[Run]:
    """The newest first."""
    return client.search_runs([experiment], f"tags.`poet.key` = '{key}'")
