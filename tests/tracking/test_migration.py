"""Which registered versions `poet upgrade` migrates. tests/workspace/test_stored.py loads the migrated ones."""

import shutil
import textwrap

import pytest

from poet.tracking.migration import migrate_versions
from poet.tracking.registry import OWNER_TAG
from poet.tracking.store import connect
from poet.workspace.git import workspace_id
from tests.stored import unpack
from tests.support import poet


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    workspace = unpack("dbbcf10", tmp_path)
    monkeypatch.chdir(workspace.root)
    return workspace


@pytest.fixture
def script(workspace):
    (script,) = workspace.private.glob("mlflow/artifacts/models/*/artifacts/pyfunc.py")
    return script


def test_a_version_is_migrated_once_and_keeps_its_script(script):
    original = script.read_text()
    assert "models:/poet-shop/1 would be migrated" in poet("upgrade", "--dry-run")
    assert script.read_text() == original

    assert "models:/poet-shop/1 is migrated" in poet("upgrade")
    migrated = script.read_text()
    assert textwrap.indent(original, "    ") in migrated

    assert poet("upgrade") == "The workspace is up to date.\n"
    assert script.read_text() == migrated


def test_a_version_whose_files_are_gone_is_passed_over(workspace, script):
    shutil.rmtree(script.parent)
    assert list(migrate_versions(workspace)) == []


def test_on_a_shared_mlflow_only_the_workspaces_own_models_are_migrated(workspace, script, tmp_path, monkeypatch):
    monkeypatch.setenv(
        "MLFLOW_TRACKING_URI", f"sqlite:///{shutil.copy(workspace.private / 'mlflow/mlflow.db', tmp_path)}"
    )
    client = connect(workspace)
    client.delete_registered_model("poet-shop")
    owner = workspace_id(workspace)
    owners = {"poet-shop": "another", f"poet-shop-{owner[:8]}": owner, "poet-dropped": owner}
    for name, tag in owners.items():
        folder = tmp_path / name
        folder.mkdir()
        shutil.copy(script, folder)
        client.create_registered_model(name, {OWNER_TAG: tag})
        client.create_model_version(name, folder.as_uri())

    assert list(migrate_versions(workspace)) == ["models:/poet-dropped/1", f"models:/poet-shop-{owner[:8]}/1"]
    assert (tmp_path / "poet-shop/pyfunc.py").read_text() == script.read_text()
    assert (tmp_path / "poet-dropped/pyfunc.py").read_text() != script.read_text()
