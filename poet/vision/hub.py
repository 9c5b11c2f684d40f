"""A backbone's files, by hub name or folder."""

from contextlib import suppress
from pathlib import Path

from poet.errors import PoetError
from poet.files import digest, file_digest

PATTERNS = ["config.json", "preprocessor_config.json", "model*.safetensors", "model.safetensors.index.json"]


def find_backbone(name: str, revision: str) -> Path:
    """The folder itself, or the hub's files in a cache folder that is named after their commit."""
    if Path(name).is_dir():
        return Path(name).resolve()
    from huggingface_hub import snapshot_download

    with suppress(OSError, ValueError):  # a cached copy spares the network, and keeps `main` from moving
        cached = Path(snapshot_download(name, revision=revision, allow_patterns=PATTERNS, local_files_only=True))
        if all(any(cached.glob(pattern)) for pattern in PATTERNS[:3]):
            return cached
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=PATTERNS))
    except Exception as error:  # the client's network errors share no base class
        reason = str(error).partition("\n")[0]
        raise PoetError(f"vision.backbone: {name!r} is no folder, and the hub did not give it: {reason}") from None


def backbone_files(folder: Path) -> list[Path]:
    return sorted(path for pattern in PATTERNS for path in folder.glob(pattern))


def backbone_digest(folder: Path) -> str:
    return digest([(path.name, file_digest(path)) for path in backbone_files(folder)])
