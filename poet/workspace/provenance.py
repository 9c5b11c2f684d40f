"""The git commit and the DVC hashes behind a result."""

import subprocess
from pathlib import Path

from ruamel.yaml import YAML


def git_tags(root: Path) -> dict[str, str]:
    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=root, capture_output=True, text=True).stdout.strip()

    changed = git("--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
    commit = git("rev-parse", "--quiet", "--verify", "HEAD")
    return {"mlflow.source.git.commit": commit, "git.dirty": str(bool(changed)).lower()} if commit else {}


def data_hashes(root: Path, dataset: str) -> dict[str, str]:
    """DVC's hashes of the raw data and the features, from dvc.lock."""
    stage = YAML(typ="safe").load(root / "dvc.lock")["stages"][f"features@{dataset}"]
    hashes = {entry["path"]: entry["md5"] for entry in stage["deps"] + stage["outs"]}
    return {kind: hashes[f"data/{kind}/{dataset}"] for kind in ("raw", "features")}
