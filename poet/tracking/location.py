"""Which MLflow a workspace logs to, and where its own store lies. Nothing here imports MLflow."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from poet.workspace.layout import Workspace

_ARTIFACTS = "/.poet/mlflow/artifacts"
_ADDRESS_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
FLOW_RUN_VARIABLE = "POET_FLOW_RUN"  # a flow gives its run's id to the stages that it starts


def local_store(workspace: Workspace) -> Path:
    return (workspace.private / "mlflow").resolve()  # in a trial it is a link


def local_uri(workspace: Workspace) -> str:
    return f"sqlite:///{local_store(workspace) / 'mlflow.db'}"


def tracking_uri(workspace: Workspace) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or local_uri(workspace)


def is_local(workspace: Workspace) -> bool:
    return tracking_uri(workspace) == local_uri(workspace)


def store_stamp(workspace: Workspace) -> list[list[int]]:
    """Changes whenever the workspace's own database does."""
    statuses = map(Path.stat, sorted(local_store(workspace).glob("mlflow.db*")))
    return [[status.st_mtime_ns, status.st_size] for status in statuses]


def follow_move(workspace: Workspace) -> None:
    """Point the workspace's own store at its artefacts again, after the workspace was moved or copied.

    MLflow records absolute addresses, and its API cannot change them.
    """
    database = local_store(workspace) / "mlflow.db"
    here = (local_store(workspace) / "artifacts").as_uri()
    if not (database.exists() and here.endswith(_ARTIFACTS)):
        return
    values = {"here": here, "mark": _ARTIFACTS}
    # The database may be read-only, or its tables still being made.
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(database, timeout=60)) as db, db:
        for table, column in _ADDRESS_COLUMNS:
            stale = f"{column} LIKE 'file:%' AND instr({column}, :mark) AND instr({column}, :here) != 1"
            if db.execute(f"SELECT 1 FROM {table} WHERE {stale}", values).fetchone():
                rest = f"substr({column}, instr({column}, :mark) + length(:mark))"
                db.execute(f"UPDATE {table} SET {column} = :here || {rest} WHERE {stale}", values)
