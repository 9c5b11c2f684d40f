"""A copy of the workspace with other settings. It shares the caches and MLflow, and ends as a DVC experiment."""

import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from poet.errors import PoetError
from poet.settings import change_settings
from poet.workspace.commands import run_dvc, run_git
from poet.workspace.layout import Workspace

SHARED = ("mlflow", "features", "checkpoints")


@contextmanager
def trial(home: Workspace, name: str, overrides: Mapping[str, Any]) -> Iterator[tuple[Workspace, str]]:
    """Gives the copy, and the experiment's name. The caller holds the workspace's lock."""
    copy, name = Workspace(home.private / "trial"), re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")
    shutil.rmtree(copy.root, ignore_errors=True)
    try:
        _clone(home, copy, overrides)
        copy.trial_mark.write_text(name)
        try:
            yield copy, name
        except PoetError:
            with suppress(PoetError):  # the cells that did finish are worth keeping
                _save(home, copy, name)
            raise
        _save(home, copy, name)
    finally:
        shutil.rmtree(copy.root, ignore_errors=True)


def _clone(home: Workspace, copy: Workspace, overrides: Mapping[str, Any]) -> None:
    run_git(home.root, "clone", "--quiet", "--shared", "--no-checkout", ".", str(copy.root))
    run_git(copy.root, "reset", "--quiet")
    shutil.copyfile(home.root / "params.yaml", copy.root / "params.yaml")
    change_settings(copy.root / "params.yaml", overrides)
    if tracked := [str(path.relative_to(home.root)) for path in home.root.glob("data/raw/*.dvc")]:
        run_dvc(home.root, "--wait-for-lock", "repro", "--quiet", *tracked)  # raw data as it is today
    names = run_git(home.root, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    for name in {*names, ".dvc/config.local"} - {"params.yaml"}:
        if (source := home.root / name).is_file():
            (copy.root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy.root / name)
    copy.private.mkdir()
    for name in SHARED:
        (home.private / name).mkdir(exist_ok=True)
        (copy.private / name).symlink_to(home.private / name)
    run_dvc(copy.root, "cache", "dir", "--local", run_dvc(home.root, "cache", "dir").strip())
    run_dvc(copy.root, "config", "--local", "cache.type", "reflink,hardlink,copy")  # raw data can be huge
    run_dvc(copy.root, "checkout", "--quiet", "--force", "--allow-missing")


def _save(home: Workspace, copy: Workspace, name: str) -> None:
    run_git(copy.root, "add", "--all")
    run_dvc(copy.root, "exp", "save", "--quiet", "--name", name)
    run_git(home.root, "fetch", "--quiet", str(copy.root), "refs/exps/*:refs/exps/*", "^refs/exps/exec/*")
