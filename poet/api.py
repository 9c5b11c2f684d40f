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
    def load(
        cls, path_or_uri: str | os.PathLike[str] | None = None, device: str | None = None, *, trust_code: bool = False
    ) -> OrderTaker:
        """From a model folder, an MLflow URI, a hub name, or by default the workspace's first champion.

        `trust_code` lets a model run a class that it holds as source, outside the workspace that trained it.
        """
        with ExitStack() as download:
            folder, usage = download.enter_context(find_model(path_or_uri, or_pretrained=True, trust_code=trust_code))
            kind = PretrainedCaptioner if is_pretrained(folder) else cls
            loaded = kind(folder, device, usage)
            weakref.finalize(loaded, download.pop_all().close)
        return loaded
