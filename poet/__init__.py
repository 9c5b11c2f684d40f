"""Marketing descriptions from product videos and the seller's aspects."""

import os
from importlib import import_module
from typing import Any

from poet.errors import PoetError
from poet.utils.environment import silence_telemetry

__all__ = ["Captioner", "PoetError", "Wishes"]

silence_telemetry()  # the libraries read these switches as they are imported
# Logits are too large for malloc to keep, so without huge pages a third of a CPU step goes to page faults.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def __getattr__(name: str) -> Any:
    if name == "Captioner":  # on demand, so that a command which needs no torch starts at once
        return import_module("poet.inference.captioner").Captioner
    if name == "Wishes":
        return import_module("poet.guard.constraints").Wishes
    raise AttributeError(f"module 'poet' has no attribute {name!r}")
