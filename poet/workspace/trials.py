"""A trial: a copy of the workspace with other settings, which ends as a DVC experiment."""

import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from poet.errors import PoetError
from poet.settings import change_settings
from poet.workspace.git import run_dvc, run_git
from poet.workspace.layout import START_FOLDER, Workspace

SHARED_FOLDERS = ("mlflow", "features", "checkpoints")  # within .poet
READ_WHILE_SAVING = ("dvc.yaml", "dvc.lock", ".dvc/config", ".dvc/config.local")  # so they stay files, even if links


@contextmanager
def trial_workspace(
    home: Workspace, name: str, overrides: Mapping[str, Any], on_saved: Callable[[str], None]
) -> Iterator[Workspace]:
    """Yield a copy of the workspace with settings overridden by dotted key, and then save it as an experiment.

    `on_saved` gets the experiment's name once it exists. The caller must hold the workspace's lock.
    """
    copy = Workspace(home.private / "trial")
    name = re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")
    shutil.rmtree(copy.root, ignore_errors=True)
    try:
        links = _clone(home, copy, overrides)
        copy.trial_mark.write_text(name)
        try:
            yield copy
        except PoetError:
            with suppress(PoetError):  # the cells that did finish are worth keeping
                _save_experiment(home, copy, name, links)
                on_saved(name)
            raise
        _save_experiment(home, copy, name, links)
        on_saved(name)
    finally:
        shutil.rmtree(copy.root, ignore_errors=True)


def _clone(home: Workspace, copy: Workspace, overrides: Mapping[str, Any]) -> dict[str, Path]:
    """Make the copy, and return the targets of the workspace's symbolic links by name."""
    run_git(home.root, "clone", "--quiet", "--shared", "--no-checkout", ".", str(copy.root))
    run_git(copy.root, "reset", "--quiet")
    copy.private.mkdir()
    shutil.copy(home.root / "params.yaml", copy.trial_baseline)
    shutil.copy(copy.trial_baseline, copy.root / "params.yaml")
    change_settings(copy.root / "params.yaml", overrides)

    pointers = [*home.root.glob("data/raw/*.dvc"), *home.root.glob(f"{START_FOLDER}.dvc")]
    raw_data = [str(path.relative_to(home.root)) for path in pointers]
    if raw_data:
        run_dvc(home.root, "--wait-for-lock", "repro", *raw_data)  # so that the copy gets it as it is today
    links = _copy_working_tree(home, copy)
    _share_caches(home, copy)
    run_dvc(copy.root, "checkout", "--force", "--allow-missing")
    return links


def _copy_working_tree(home: Workspace, copy: Workspace) -> dict[str, Path]:
    names = run_git(home.root, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    links = {}
    for name in {*names, ".dvc/config.local"} - {"params.yaml"}:
        source = home.root / name
        if source.is_symlink() and name not in READ_WHILE_SAVING:
            links[name] = source.readlink()
        if source.is_file():  # a link's content too, since a relative link would lead elsewhere from the copy
            (copy.root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, copy.root / name)
        elif name in links and source.parent == home.root / "data" / "raw":  # a further column's raw folder
            _restore_link(copy.root / name, links[name])
    return links


def _share_caches(home: Workspace, copy: Workspace) -> None:
    for name in SHARED_FOLDERS:
        (home.private / name).mkdir(exist_ok=True)
        (copy.private / name).symlink_to(home.private / name)
    dvc_cache = run_dvc(home.root, "cache", "dir").strip()
    run_dvc(copy.root, "cache", "dir", "--local", dvc_cache)
    run_dvc(copy.root, "config", "--local", "cache.type", "reflink,hardlink,copy")  # raw data can be huge


def _save_experiment(home: Workspace, copy: Workspace, name: str, links: Mapping[str, Path]) -> None:
    for link, target in links.items():
        _restore_link(copy.root / link, target)
    run_git(copy.root, "add", "--all")
    # DVC records its targets as up to date, and by default every stage, even one that failed or did not run.
    run_dvc(copy.root, "exp", "save", "--name", name, "fingerprint")
    run_git(home.root, "fetch", "--quiet", str(copy.root), "refs/exps/*:refs/exps/*", "^refs/exps/exec/*")


def _restore_link(path: Path, target: Path) -> None:
    if path.is_dir() and not path.is_symlink():  # a stage has written there
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
