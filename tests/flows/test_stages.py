"""Which stages a flow runs before and after it trains."""

from flows.stages import final_stages, preparation_stages
from poet.workspace.layout import Workspace
from tests.stored import unpack
from tests.support import poet


def test_an_older_workspace_runs_the_newer_stages_only_once_it_is_upgraded(tmp_path, monkeypatch):
    workspace = unpack("a22b3c5", tmp_path)
    monkeypatch.chdir(workspace.root)
    before = preparation_stages(workspace)
    assert before[-1] == "features@shop"
    assert final_stages(workspace) == ["report", "publish"]

    poet("upgrade")
    assert preparation_stages(workspace) == [*before, "details@shop"]
    assert preparation_stages(workspace, until="features") == before
    assert final_stages(workspace) == ["curves", "report", "publish"]


def test_a_broken_pipeline_is_left_for_dvc_to_report(bare):
    (bare / "dvc.yaml").write_text("stages: [")
    assert preparation_stages(Workspace(bare))[0] == "fingerprint"
