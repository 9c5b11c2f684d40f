"""Which MLflow a workspace logs to, and its names there. Finding out does not import MLflow."""

import os
from pathlib import Path

from poet.workspace.layout import Workspace

CHAMPION = "champion"


def local_store(workspace: Workspace) -> Path:
    return (workspace.private / "mlflow").resolve()  # in a trial it is a link


def local_uri(workspace: Workspace) -> str:
    return f"sqlite:///{local_store(workspace) / 'mlflow.db'}"


def tracking_uri(workspace: Workspace) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or local_uri(workspace)


def registered_name(dataset: str) -> str:
    return f"poet-{dataset}"


def champion_uri(dataset: str) -> str:
    return f"models:/{registered_name(dataset)}@{CHAMPION}"
