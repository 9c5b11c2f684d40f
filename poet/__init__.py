"""Marketing descriptions from product videos and the seller's aspects."""

from importlib import import_module
from typing import Any

from poet.errors import PoetError

__all__ = ["Caption", "Captioner", "Doubt", "PoetError", "Wishes"]

# Imported on first use, so that a command which needs no model starts at once.
_LAZY_MODULES = {
    "Caption": "poet.details.caption",
    "Captioner": "poet.inference.captioner",
    "Doubt": "poet.details.caption",
    "Wishes": "poet.guard.constraints",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'poet' has no attribute {name!r}")
    return getattr(import_module(_LAZY_MODULES[name]), name)
