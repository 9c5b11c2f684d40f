"""The names and tags of a trial's runs."""

import shutil

from poet.settings import change_settings
from poet.tracking.origin import Trial
from poet.workspace.git import run_git
from poet.workspace.layout import Workspace

CHANGES = {"matrix.models": ["hrl"], "models.poet.layers": 3, "models.hrl.goal_size": 4, "train.lr": 0.5}


def test_a_cell_is_named_by_the_changes_that_concern_it(bare):
    workspace = Workspace(bare)
    assert Trial.of(workspace) is None
    workspace.private.mkdir()
    shutil.copy(bare / "params.yaml", workspace.trial_baseline)
    workspace.trial_mark.write_text("brave-otter")
    change_settings(bare / "params.yaml", CHANGES)

    trial = Trial.of(workspace)
    assert trial.changes == CHANGES
    settings = "models.hrl.goal_size=4, train.lr=0.5"
    assert trial.for_model("hrl").name_run("hrl seed 0") == f"hrl seed 0, {settings} [brave-otter]"
    assert trial.for_model("hrl").tags() == {"dvc.experiment": "brave-otter", "changed_settings": settings}


def test_dvc_exp_run_is_compared_with_its_commit_if_that_has_settings(bare, monkeypatch):
    monkeypatch.setenv("DVC_EXP_NAME", "brave-otter")
    run_git(bare, "init")
    assert Trial.of(Workspace(bare)).name_run("report") == "report [brave-otter]"

    run_git(bare, "add", "params.yaml")
    run_git(bare, "commit", "--message", "Settings")
    change_settings(bare / "params.yaml", {"train.lr": 0.5})
    assert Trial.of(Workspace(bare)) == Trial("brave-otter", {"train.lr": 0.5})


def test_a_long_change_is_cut_in_the_name_and_whole_in_the_tag():
    trial = Trial("brave-otter", {"guard.banned": "x" * 500})
    assert len(trial.name_run("poet seed 0")) < 250  # the width of MLflow's column
    assert trial.tags()["changed_settings"].endswith("x" * 500)
