"""Short git and DVC commands in a workspace."""

import os
import subprocess
from pathlib import Path

from poet.errors import PoetError
from poet.processes import exit_reason, python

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
