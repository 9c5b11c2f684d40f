"""`poet.Captioner`: the core's captioner, loaded from a folder, from MLflow or from the hub."""

import os
import weakref
from contextlib import ExitStack

from poet import captioner
from poet.card import is_pretrained
from poet.finding import find_model
from poet.orders import OrderTaker
from poet.pretrained.captioner import PretrainedCaptioner


class Captioner(captioner.Captioner):
    @classmethod
    def load(cls, path_or_uri: str | os.PathLike[str] | None = None, device: str | None = None) -> OrderTaker:
        """From a model folder, an MLflow URI, a hub name, or by default the workspace's first champion."""
        with ExitStack() as download:
            folder = download.enter_context(find_model(path_or_uri, or_pretrained=True))
            loaded = PretrainedCaptioner(folder, device) if is_pretrained(folder) else cls(folder, device)
            weakref.finalize(loaded, download.pop_all().close)
        return loaded
