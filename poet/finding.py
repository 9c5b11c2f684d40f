"""The folder of the model that a user names."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from poet.card import model_folder
from poet.errors import PoetError
from poet.workspace.credentials import use_running_s3
from poet.workspace.layout import Workspace

_URI = re.compile(r"[a-z][a-z0-9+-]+:/")


@contextmanager
def find_model(path_or_uri: str | os.PathLike[str] | None) -> Iterator[Path]:
    """By default the champion of the workspace's first data set. A download lasts as long as the block."""
    if path_or_uri is not None and not _URI.match(os.fspath(path_or_uri)):
        yield model_folder(Path(path_or_uri).expanduser().resolve())
        return
    if (workspace := Workspace.find()) is None and path_or_uri is None:
        raise PoetError("this is not a workspace, so there is no champion; name a model (--model)")
    from poet.tracking import registry, store

    if workspace and path_or_uri is None:
        path_or_uri = registry.champion_uri(workspace.settings.matrix.datasets[0])
    use_running_s3(workspace)
    store.connect(workspace, create=False)
    with TemporaryDirectory(prefix="poet-model-") as scratch:
        yield model_folder(registry.download(str(path_or_uri), Path(scratch)))
