"""MLflow's artefacts on S3, reached with the same endpoint, keys and provider's rules as Poet's own files."""

from functools import cache
from typing import Any

from mlflow.store.artifact.artifact_repository_registry import _artifact_repository_registry
from mlflow.store.artifact.s3_artifact_repo import S3ArtifactRepository

from poet.storage import local_client_options, provider_config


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
