"""Runs with other settings, as DVC experiments. Shell commands stand in for the stages, which take too long."""

import shutil

import pytest

from poet.errors import PoetError
from poet.workspace.git import run_dvc, run_git
from poet.workspace.layout import Workspace
from poet.workspace.trials import trial_workspace
from tests.support import ROOT, run, stages_run

pytestmark = pytest.mark.slow
PIPELINE = """
stages:
  fingerprint: {cmd: ./tool > print.txt, always_changed: true, outs: [print.txt]}
  curate: {cmd: grep min_pv params.yaml > rows.txt, params: [filter], outs: [rows.txt]}
  train: {cmd: cat rows.txt outside.txt > model.txt, deps: [rows.txt], outs: [model.txt]}
"""
LINKS = {"inside": "tool", "outside.txt": "../outside.txt", "folder": "..", "broken": "nowhere"}


def test_a_clone_of_poet_with_poet_installed_in_it_has_one_pipeline(tmp_path):
    shutil.copytree(ROOT / "poet", tmp_path / "poet", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(tmp_path / "poet/workspace", tmp_path / "venv/site-packages/poet/workspace")
    (tmp_path / ".dvc").mkdir()
    for name in (".dvc/config", ".dvcignore", ".gitignore", "dvc.yaml", "params.yaml"):
        shutil.copy(ROOT / name, tmp_path / name)
    run_git(tmp_path, "init")
    stages = run_dvc(tmp_path, "stage", "list", "--all", "--name-only").split()
    assert "fingerprint" in stages
    assert not [stage for stage in stages if ":" in stage]


def test_an_adopted_experiment_keeps_modes_and_links_and_reruns_what_it_left_stale(tmp_path):
    root = tmp_path / "shop"
    root.mkdir()
    (tmp_path / "outside.txt").write_text("read through a link")
    shutil.copy(ROOT / "params.yaml", root)
    (root / "dvc.yaml").write_text(PIPELINE)
    (root / ".gitignore").write_text("/.poet\n")
    (root / "tool").write_text("#!/bin/sh\necho print\n")
    (root / "tool").chmod(0o755)
    for name, target in LINKS.items():
        (root / name).symlink_to(target)
    run_git(root, "init")
    run_dvc(root, "init")
    run_dvc(root, "repro")
    run_git(root, "add", "--all")
    run_git(root, "commit", "--message", "A run")

    saved = []
    with (
        pytest.raises(PoetError, match="no-such-stage"),
        trial_workspace(Workspace(root), "a trial", {"filter.min_pv": 77}, saved.append) as copy,
    ):
        assert (copy.root / "outside.txt").read_text() == "read through a link"
        run_dvc(copy.root, "repro", "curate", "fingerprint")
        run_dvc(copy.root, "repro", "no-such-stage")
    assert saved == ["a-trial"]

    run_dvc(root, "exp", "apply", "a-trial")
    assert (root / "tool").stat().st_mode & 0o111 == 0o111
    assert {name: str((root / name).readlink()) for name in LINKS} == LINKS
    assert stages_run(run(root, "dvc", "repro")) == ["train"]
    assert "min_pv: 77" in (root / "model.txt").read_text()
