"""The settings and backbone files that decide a video's features. Nothing here needs torch."""

import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from poet.errors import PoetError
from poet.utils.files import check_format, digest, file_digest, read_json, write_json
from poet.utils.hub import from_hub

# All that decides a video's features, apart from the video.

FORMAT = 2
# Raise it when the same media would give other features: the feature cache is keyed by it.
EXTRACTOR_VERSION = 2
SPEC_FILE, PARTS_FILE, BACKBONE_FOLDER = "extractor.json", "parts.safetensors", "backbone"


@dataclass(frozen=True, kw_only=True)
class ExtractorSpec:
    method: str  # of finding parts; for `released` features, only the three sizes are known
    dim: int
    parts: int
    part_dim: int
    backbone: str = ""
    revision: str = ""
    backbone_digest: str = ""
    frames: int = 0
    size: int = 0
    temperature: float = 0
    parts_digest: str = ""
    pools: bool = False  # whether a frame's vector comes from the backbone's own pooling head; never in format 1

    @property
    def identity(self) -> str:
        """By content: where the backbone came from does not matter."""
        content = asdict(self) | {"backbone": "", "revision": ""}
        if not self.pools:  # so that an extractor has one identity in both formats
            del content["pools"]
        return digest(EXTRACTOR_VERSION, content)

    def save(self, folder: Path) -> None:
        write_json(folder / SPEC_FILE, {"format": FORMAT, **asdict(self)})

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**check_format(read_json(folder / SPEC_FILE), FORMAT, folder))


# A backbone's files, by hub name or folder.

PATTERNS = ["config.json", "preprocessor_config.json", "model*.safetensors", "model.safetensors.index.json"]


def find_backbone(name: str, revision: str) -> Path:
    """The folder itself, or the hub's files in a cache folder that is named after their commit."""
    if Path(name).is_dir():
        return Path(name).resolve()
    try:
        return from_hub(name, revision, PATTERNS, PATTERNS[:3])
    except PoetError as error:
        raise PoetError(f"vision.backbone: {error}") from None


def backbone_files(folder: Path) -> list[Path]:
    return sorted(path for pattern in PATTERNS for path in folder.glob(pattern))


def backbone_digest(folder: Path) -> str:
    return digest([(path.name, file_digest(path)) for path in backbone_files(folder)])


def locate_backbone(folder: Path) -> Path:
    """The copy that the extractor carries, or else the very weights that it names."""
    if (folder / BACKBONE_FOLDER).is_dir():
        return folder / BACKBONE_FOLDER
    spec = ExtractorSpec.load(folder)
    source = _moved_with(folder, Path(spec.backbone)) or find_backbone(spec.backbone, spec.revision)
    if backbone_digest(source) != spec.backbone_digest:
        raise PoetError(f"the backbone {spec.backbone} has changed since this extractor was made")
    return source


def _moved_with(extractor: Path, backbone: Path) -> Path | None:
    """Where a backbone's folder is now, if it has gone and lay in the workspace that holds the extractor."""
    if not backbone.is_absolute() or backbone.is_dir():
        return None
    endings = [Path(*backbone.parts[start:]) for start in range(1, len(backbone.parts))]
    places = (root / ending for root in extractor.resolve().parents for ending in endings)
    return next((place for place in places if (place / "config.json").is_file()), None)


def bundle_backbone(source: Path, folder: Path) -> None:
    """Make `folder`, a copy of the extractor in `source`, need neither the hub nor another folder."""
    files = backbone_files(locate_backbone(source))
    (folder / BACKBONE_FOLDER).mkdir()
    for file in files:
        copy = _without_text_tower if file.name == "model.safetensors" else shutil.copyfile
        copy(file, folder / BACKBONE_FOLDER / file.name)


def _without_text_tower(source: Path, target: Path) -> None:
    from safetensors.torch import load_file, save_file

    weights = {name: tensor for name, tensor in load_file(source).items() if not name.startswith("text_model.")}
    save_file(weights, target, {"format": "pt"})
