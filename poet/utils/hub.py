"""A model's files from the Hugging Face hub."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from poet.errors import PoetError
from poet.utils.environment import silence_telemetry

WRITER_NEEDS = ["config.json", "model*.safetensors", "tokenizer*"]
WRITER_WANTS = [*WRITER_NEEDS, "*.json", "*.txt", "*.jinja"]  # no code and no pickles


def find_writer(name: str, revision: str = "main") -> Path:
    """Return the folder that `name` is, or else the hub's files of a model that writes. Raises PoetError."""
    if Path(name).is_dir():
        return Path(name).resolve()
    return hub_snapshot(name, revision, WRITER_WANTS, WRITER_NEEDS)


def hub_snapshot(name: str, revision: str, wanted: Sequence[str], needed: Sequence[str]) -> Path:
    """Return the cache folder, named after its commit, with the model's files that match the `wanted` patterns.

    The hub is asked only if the cache lacks a `needed` pattern. Raises PoetError if the download fails.
    """
    silence_telemetry()
    from huggingface_hub import constants, snapshot_download

    if os.environ["HF_HUB_DISABLE_TELEMETRY"] == "1":
        constants.HF_HUB_DISABLE_TELEMETRY = True  # transformers may have imported the client before the switch was set

    with suppress(OSError, ValueError):  # a cached copy spares the network, and keeps `main` from moving
        cached = Path(snapshot_download(name, revision=revision, allow_patterns=list(wanted), local_files_only=True))
        if all(any(cached.glob(pattern)) for pattern in needed):
            return cached
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(wanted)))
    except Exception as error:  # the client's network errors share no base class
        reason = str(error).partition("\n")[0]
        raise PoetError(f"{name!r} is no folder, and the hub did not give it: {reason}") from None
