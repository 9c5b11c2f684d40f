"""Which MLflow a workspace logs to, and where its own store lies. Nothing here imports MLflow."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from poet.workspace.layout import Workspace

FLOW_RUN_VARIABLE = "POET_FLOW_RUN"  # a flow gives its run's id to the stages that it starts
SYNTHETIC_SUFFIX = " (synthetic)"  # in the names of a rendered data set's experiment and runs
LOCK_TIMEOUT_SECONDS = 60

_ARTIFACTS_SUFFIX = "/.poet/mlflow/artifacts"
_ADDRESS_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def local_store(workspace: Workspace) -> Path:
    """Return the folder of the workspace's own MLflow."""
    return (workspace.private / "mlflow").resolve()  # in a trial it is a link


def local_uri(workspace: Workspace) -> str:
    """Return the tracking URI of the workspace's own MLflow."""
    return f"sqlite:///{local_store(workspace) / 'mlflow.db'}"


def tracking_uri(workspace: Workspace) -> str:
    """Return MLFLOW_TRACKING_URI, or by default the workspace's own."""
    return os.environ.get("MLFLOW_TRACKING_URI") or local_uri(workspace)


def is_local(workspace: Workspace) -> bool:
    """Return whether the workspace logs to its own MLflow."""
    return tracking_uri(workspace) == local_uri(workspace)


def ui_page(address: str, experiment_id: str = "", run_id: str = "") -> str:
    """Return the address of a run in MLflow's UI, of an experiment's runs, or of the list of experiments."""
    path = f"/{experiment_id}/runs/{run_id}".rstrip("/") if experiment_id else ""
    # Without the query, MLflow opens its pages for LLM traces.
    return f"{address.rstrip('/')}/#/experiments{path}?workflowType=machine_learning"


def store_stamp(workspace: Workspace) -> list[list[int]]:
    """Return a value that changes whenever the workspace's own database does."""
    statuses = map(Path.stat, sorted(local_store(workspace).glob("mlflow.db*")))
    return [[status.st_mtime_ns, status.st_size] for status in statuses]


def relocate_artifacts(workspace: Workspace) -> None:
    """Point the workspace's own store at its artefacts again, after the workspace was moved or copied.

    MLflow records absolute addresses, and its API cannot change them.
    """
    database = local_store(workspace) / "mlflow.db"
    artifacts = (local_store(workspace) / "artifacts").as_uri()
    if not (database.exists() and artifacts.endswith(_ARTIFACTS_SUFFIX)):
        return
    with (
        suppress(sqlite3.OperationalError),  # the database may be read-only, or its tables still being made
        closing(sqlite3.connect(database, timeout=LOCK_TIMEOUT_SECONDS)) as connection,
        connection,
    ):
        for table, column in _ADDRESS_COLUMNS:
            _rewrite_addresses(connection, table, column, artifacts)


def _rewrite_addresses(connection: sqlite3.Connection, table: str, column: str, artifacts: str) -> None:
    values = {"artifacts": artifacts, "suffix": _ARTIFACTS_SUFFIX}
    is_stale = f"{column} LIKE 'file:%' AND instr({column}, :suffix) AND instr({column}, :artifacts) != 1"
    if connection.execute(f"SELECT 1 FROM {table} WHERE {is_stale}", values).fetchone():
        rest = f"substr({column}, instr({column}, :suffix) + length(:suffix))"
        connection.execute(f"UPDATE {table} SET {column} = :artifacts || {rest} WHERE {is_stale}", values)
