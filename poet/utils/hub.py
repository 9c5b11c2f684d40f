"""A model's files from the Hugging Face hub."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from poet.errors import PoetError


def from_hub(name: str, revision: str, wanted: Sequence[str], needed: Sequence[str]) -> Path:
    """The cache folder, named after its commit, with the files that match the patterns."""
    from huggingface_hub import snapshot_download

    with suppress(OSError, ValueError):  # a cached copy spares the network, and keeps `main` from moving
        cached = Path(snapshot_download(name, revision=revision, allow_patterns=list(wanted), local_files_only=True))
        if all(any(cached.glob(pattern)) for pattern in needed):
            return cached
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(wanted)))
    except Exception as error:  # the client's network errors share no base class
        reason = str(error).partition("\n")[0]
        raise PoetError(f"{name!r} is no folder, and the hub did not give it: {reason}") from None
