"""The git commit and the DVC hashes behind a result."""

import subprocess
from pathlib import Path

from ruamel.yaml import YAML

from poet.files import digest
from poet.workspace.layout import Workspace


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
