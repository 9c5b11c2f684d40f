"""Tiny workspaces, each as the commit that it is named after wrote it. write.py makes them."""

import tarfile
from pathlib import Path

from poet.workspace.layout import Workspace


def unpack(commit, folder):
    """Somewhere else than where it was made, so each is also a workspace that was moved."""
    with tarfile.open(Path(__file__).with_name(f"{commit}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return Workspace(folder / "shop")
