"""`poet.Captioner`: the core's captioner, loaded from a folder or from MLflow."""

import os
import weakref
from contextlib import ExitStack
from typing import Self

from poet import captioner
from poet.finding import find_model


class Captioner(captioner.Captioner):
    @classmethod
    def load(cls, path_or_uri: str | os.PathLike[str] | None = None, device: str | None = None) -> Self:
        """From a model folder, an MLflow URI, or by default the champion of the workspace's first data set."""
        with ExitStack() as download:
            loaded = cls(download.enter_context(find_model(path_or_uri)), device)
            weakref.finalize(loaded, download.pop_all().close)
        return loaded
