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
from poet.tracking.location import is_local, local_store, local_uri, relocate_artifacts
from poet.utils.storage import (
    LOCAL_BUCKET,
    AccessDenied,
    is_access_denied,
    local_client_options,
    provider_config,
    shared_storage,
)
from poet.workspace.layout import Workspace

KEY_TAG = "poet.key"  # a hash by which a repeated stage finds its run
MAX_ERROR_CHARACTERS = 300


def connect(workspace: Workspace | None, create: bool = True) -> MlflowClient:
    """Point MLflow at the workspace's store, or at MLFLOW_TRACKING_URI, and return a client.

    Raises PoetError if there is neither, or if the workspace has no store yet and `create` is false.
    """
    if workspace is not None and is_local(workspace):
        if not create and not local_store(workspace).exists():
            raise PoetError("nothing has been trained in this workspace yet; run `dvc repro`")
        with patch.dict(os.environ):  # MLflow exports the address, which would then win in every other workspace
            mlflow.set_tracking_uri(local_uri(workspace))
        with _lock(workspace):  # processes that open a new database together break its migration
            relocate_artifacts(workspace)
            return MlflowClient()
    if "MLFLOW_TRACKING_URI" not in os.environ:
        raise PoetError("there is no MLflow to ask; run this in a workspace, or set MLFLOW_TRACKING_URI")
    mlflow.set_tracking_uri(os.environ["MLFLOW_TRACKING_URI"])
    return MlflowClient()


@contextmanager
def translate_mlflow_errors() -> Iterator[None]:
    """Turn the errors of MLflow and boto3 into PoetError. MLflow's client has by then retried for some minutes."""
    try:
        yield
    except Exception as error:
        if is_access_denied(error):
            raise AccessDenied(f"MLflow's artefacts: {error}; check AWS_ENDPOINT_URL and the AWS keys") from None
        if not type(error).__module__.startswith(("mlflow", "boto")):
            raise
        first_line = str(error).partition("\n")[0]
        raise PoetError(f"MLflow: {first_line[:MAX_ERROR_CHARACTERS]}") from None


def experiment_id(client: MlflowClient, workspace: Workspace, name: str) -> str:
    """Return the id of the experiment with this name, creating or restoring it if need be."""
    with _lock(workspace):
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            artifacts = _artifact_location(workspace) if is_local(workspace) else None
            return client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})
        require_reachable(workspace, experiment.artifact_location)
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id


def runs_with_key(client: MlflowClient, experiment: str, key: str) -> list[Run]:
    """Return the experiment's runs that have this key, the newest first."""
    return client.search_runs([experiment], f"tags.`{KEY_TAG}` = '{key}'")


def require_reachable(workspace: Workspace, artifacts: str) -> None:
    """Raise PoetError if the artefacts are on the local S3 and it is down: its bucket would be looked up on AWS."""
    is_local_s3 = (workspace.private / "s3").exists() and artifacts.startswith(f"s3://{LOCAL_BUCKET}/")
    if is_local_s3 and os.environ.get("POET_STORAGE") != f"s3://{LOCAL_BUCKET}":
        raise PoetError("this workspace's MLflow keeps artefacts on the local S3; start `poet up --s3`")


def _lock(workspace: Workspace) -> FileLock:
    local_store(workspace).mkdir(parents=True, exist_ok=True)
    return FileLock(local_store(workspace) / "lock")


def _artifact_location(workspace: Workspace) -> str:
    storage = shared_storage()
    return f"{storage.location}/mlflow" if storage else (local_store(workspace) / "artifacts").as_uri()


class S3Artifacts(S3ArtifactRepository):
    """Reaches artefacts with the same endpoint, keys and provider's rules as Poet's own files on S3.

    MLflow's own class uses one endpoint and one pair of keys for every bucket.
    """

    def _get_s3_client(self) -> Any:
        if local := local_client_options(self.artifact_uri):
            return _s3_client(**local)
        default = super()._get_s3_client()
        endpoint = default.meta.endpoint_url
        return _s3_client(endpoint) if provider_config(endpoint) else default


@cache
def _s3_client(endpoint_url: str, **keys: str) -> Any:
    import boto3
    from botocore.config import Config

    config = Config(**provider_config(endpoint_url))
    return boto3.Session().client("s3", endpoint_url=endpoint_url, config=config, **keys)


logging.getLogger("mlflow").setLevel(logging.ERROR)
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
# The registry is private. The public way, an entry point, would load Poet into every program that imports MLflow.
_artifact_repository_registry.register("s3", S3Artifacts)
