"""`poet.Captioner`: the core's captioner, loaded from a folder or from MLflow."""

import os
import re
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Self

from poet import captioner
from poet.errors import PoetError
from poet.workspace.layout import Workspace

_URI = re.compile(r"[a-z][a-z0-9+-]+:/")


class Captioner(captioner.Captioner):
    @classmethod
    def load(cls, path_or_uri: str | os.PathLike[str] | None = None, device: str | None = None) -> Self:
        """From a model folder, an MLflow URI, or by default the champion of the workspace's first data set."""
        if path_or_uri is not None and not _URI.match(os.fspath(path_or_uri)):
            return cls(Path(path_or_uri).resolve(), device)
        from poet.tracking import registry, store

        workspace = Workspace.find()
        if path_or_uri is None:
            if workspace is None:
                raise PoetError("this is not a workspace, so there is no champion; name a model (--model)")
            path_or_uri = registry.champion_uri(workspace.settings.matrix.datasets[0])
        store.connect(workspace, create=False)
        download = Path(tempfile.mkdtemp(prefix="poet-model-"))
        try:
            loaded = cls(registry.download(os.fspath(path_or_uri), download), device)
        except BaseException:
            shutil.rmtree(download)
            raise
        weakref.finalize(loaded, shutil.rmtree, download, ignore_errors=True)
        return loaded
