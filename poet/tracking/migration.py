"""Lets MLflow load the versions that earlier releases registered, in a process that has imported today's Poet.

A version holds a script and a copy of the Poet that registered it. A fresh process runs that copy. A process that has
imported Poet already keeps today's, which lacks `poet.captioner`, the module that scripts up to release 0.4 import.
"""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import MlflowClient
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from poet.tracking.location import is_local, local_store
from poet.tracking.registry import OWNER_TAG, Registry
from poet.tracking.store import connect, require_reachable, translate_mlflow_errors
from poet.workspace.git import workspace_id
from poet.workspace.layout import Workspace

SCRIPT_NAME = "pyfunc.py"
OUTDATED_IMPORT = re.compile(r"^from poet\.captioner import ", re.MULTILINE)  # indented once migrated, so not found
MIGRATED_SCRIPT = '''\
"""Written by `poet upgrade`. The first branch is the script that this version was registered with."""

import importlib.util

if importlib.util.find_spec("poet.captioner"):  # the version's own copy of Poet is in use
{original}

else:
    from mlflow.models import set_model

    from poet.tracking.pyfunc import PoetModel

    set_model(PoetModel())
'''


def migrate_versions(workspace: Workspace, dry_run: bool = False) -> Iterator[str]:
    """Migrate the workspace's registered versions that need it, and yield the `models:/` address of each.

    Safe to repeat. A dry run only finds them. Raises PoetError if MLflow or its artefacts cannot be reached.
    """
    if is_local(workspace) and not (local_store(workspace) / "mlflow.db").exists():
        return
    with translate_mlflow_errors():
        client = connect(workspace)
        for name, version in _own_versions(client, workspace):
            location = client.get_model_version_download_uri(name, version)
            require_reachable(workspace, location)
            if _migrate_script(get_artifact_repository(location), dry_run):
                yield f"models:/{name}/{version}"


def _own_versions(client: MlflowClient, workspace: Workspace) -> Iterator[tuple[str, str]]:
    """Yield names and numbers. The tag finds data sets that params.yaml has dropped; the oldest names have no tag."""
    tagged = client.search_registered_models(f"tags.`{OWNER_TAG}` = '{workspace_id(workspace)}'")
    names = {model.name for model in tagged}
    names.update(Registry(workspace, dataset).name for dataset in workspace.settings.datasets)
    for name in sorted(names):
        for stored in client.search_model_versions(f"name = '{name}'", order_by=["version_number"]):
            yield name, str(stored.version)


def _migrate_script(artifacts: ArtifactRepository, dry_run: bool) -> bool:
    """Return whether the version's script was outdated."""
    if SCRIPT_NAME not in {file.path for file in artifacts.list_artifacts()}:
        return False
    with TemporaryDirectory() as scratch:
        artifacts.download_artifacts(SCRIPT_NAME, scratch)
        script = Path(scratch) / SCRIPT_NAME
        original = script.read_text(encoding="utf-8")
        if not OUTDATED_IMPORT.search(original):
            return False
        if not dry_run:
            migrated = MIGRATED_SCRIPT.format(original=textwrap.indent(original.rstrip(), "    "))
            script.write_text(migrated, encoding="utf-8")
            artifacts.log_artifact(str(script))
        return True
