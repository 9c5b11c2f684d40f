"""Runs git and DVC in a workspace, and reads the commit and hashes behind a result."""

import os
import subprocess
from pathlib import Path

from ruamel.yaml import YAML

from poet.errors import PoetError
from poet.utils.environment import TELEMETRY_OFF
from poet.utils.files import digest
from poet.utils.processes import exit_reason, python
from poet.workspace.layout import Workspace

# For a machine on which git has no user's name, and would refuse to commit.
FALLBACK_AUTHOR = {
    "GIT_AUTHOR_NAME": "Poet",
    "GIT_AUTHOR_EMAIL": "poet@localhost",
    "GIT_COMMITTER_NAME": "Poet",
    "GIT_COMMITTER_EMAIL": "poet@localhost",
}


def run_git(root: Path, *arguments: str) -> str:
    """Run git in a folder, and return its output. Raises PoetError with the cause if it fails."""
    return _run(root, "git", *arguments)


def run_dvc(root: Path, *arguments: str) -> str:
    """Run DVC as `run_git` runs git. Do not pass --quiet, with which DVC also hides its errors."""
    return _run(root, *python("dvc", *arguments))


def git_tags(root: Path) -> dict[str, str]:
    """Return MLflow's tags for the current commit and any uncommitted change, or none if there is no commit."""
    commit = _query_git(root, "rev-parse", "--quiet", "--verify", "HEAD")
    if not commit:
        return {}
    changes = _query_git(root, "--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
    return {"mlflow.source.git.commit": commit, "git.dirty": "true" if changes else "false"}


def has_commit(root: Path, commit: str) -> bool:
    """Whether the repository holds a commit."""
    return bool(_query_git(root, "rev-parse", "--quiet", "--verify", "--end-of-options", f"{commit}^{{commit}}"))


def workspace_id(workspace: Workspace) -> str:
    """Return an id that only the workspace's clones share: the setting `workspace_id`, or else the first commit."""
    if workspace.settings.workspace_id:
        return workspace.settings.workspace_id
    first_commits = _query_git(workspace.root, "rev-list", "--max-parents=0", "HEAD", "--").split()
    return first_commits[-1] if first_commits else digest(str(workspace.root))


def data_hashes(root: Path, dataset: str) -> dict[str, str]:
    """Return DVC's hashes of a data set's raw data and features, from dvc.lock."""
    stage = YAML(typ="safe").load(root / "dvc.lock")["stages"][f"features@{dataset}"]
    hashes = {entry["path"]: entry["md5"] for entry in stage["deps"] + stage["outs"]}
    return {kind: hashes[f"data/{kind}/{dataset}"] for kind in ("raw", "features")}


def _run(root: Path, *command: str) -> str:
    env = TELEMETRY_OFF | os.environ
    if not _query_git(root, "var", "GIT_AUTHOR_IDENT"):
        env = FALLBACK_AUTHOR | env
    done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
    if done.returncode:
        cause = done.stderr.strip() or done.stdout.strip() or exit_reason(done.returncode)
        raise PoetError(f"`{' '.join(command)}` failed: {cause}")
    return done.stdout


def _query_git(root: Path, *arguments: str) -> str:
    """Return git's output, which is empty if git has no answer."""
    done = subprocess.run(["git", *arguments], cwd=root, capture_output=True, text=True, errors="replace")
    return done.stdout.strip()
