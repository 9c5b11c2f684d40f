"""Runs git and DVC in a workspace, and reads the commit and hashes behind a result."""

import os
import subprocess
from pathlib import Path

from ruamel.yaml import YAML

from poet.errors import PoetError
from poet.utils.files import digest
from poet.utils.processes import exit_reason, python
from poet.workspace.layout import Workspace

# Short git and DVC commands in a workspace.

NO_AUTHOR = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "Poet"), ("EMAIL", "poet@localhost"))
}


def run_git(root: Path, *arguments: str) -> str:
    return _run(root, "git", *arguments)


def run_dvc(root: Path, *arguments: str) -> str:
    """Do not pass --quiet, with which DVC also hides its errors."""
    return _run(root, *python("dvc", *arguments))


def _run(root: Path, *command: str) -> str:
    has_author = subprocess.run(["git", "var", "GIT_AUTHOR_IDENT"], cwd=root, capture_output=True).returncode == 0
    env = os.environ if has_author else NO_AUTHOR | os.environ
    done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
    if done.returncode:
        cause = done.stderr.strip() or done.stdout.strip() or exit_reason(done.returncode)
        raise PoetError(f"`{' '.join(command)}` failed: {cause}")
    return done.stdout


# The git commit and the DVC hashes behind a result.


def _git(root: Path, *arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=root, capture_output=True, text=True).stdout.strip()


def git_tags(root: Path) -> dict[str, str]:
    changed = _git(root, "--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
    commit = _git(root, "rev-parse", "--quiet", "--verify", "HEAD")
    return {"mlflow.source.git.commit": commit, "git.dirty": str(bool(changed)).lower()} if commit else {}


def has_commit(root: Path, commit: str) -> bool:
    return bool(_git(root, "rev-parse", "--quiet", "--verify", "--end-of-options", f"{commit}^{{commit}}"))


def workspace_id(workspace: Workspace) -> str:
    """What its clones share, and no other workspace does. Without `workspace_id` it is the first commit."""
    if given := workspace.settings.workspace_id:
        return given
    first_commits = _git(workspace.root, "rev-list", "--max-parents=0", "HEAD", "--").split()
    return first_commits[-1] if first_commits else digest(str(workspace.root))


def data_hashes(root: Path, dataset: str) -> dict[str, str]:
    """DVC's hashes of the raw data and the features, from dvc.lock."""
    stage = YAML(typ="safe").load(root / "dvc.lock")["stages"][f"features@{dataset}"]
    hashes = {entry["path"]: entry["md5"] for entry in stage["deps"] + stage["outs"]}
    return {kind: hashes[f"data/{kind}/{dataset}"] for kind in ("raw", "features")}
