"""The private parts of MLflow that Poet relies on. tests/utils/test_storage.py sends artefacts through them."""

from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.s3_artifact_repo import S3ArtifactRepository

from poet.tracking.store import S3Artifacts


def test_mlflow_reaches_s3_through_poets_class():
    assert type(get_artifact_repository("s3://shop/mlflow")) is S3Artifacts


def test_mlflow_has_the_method_that_poets_class_overrides():
    assert callable(S3ArtifactRepository._get_s3_client)
