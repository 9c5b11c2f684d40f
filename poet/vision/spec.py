"""The settings and backbone files that decide a video's features. Importing this file needs no torch."""

import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from poet.errors import PoetError
from poet.utils.cache import cached_file_digest
from poet.utils.files import check_format, digest, read_json, write_json
from poet.utils.hub import hub_snapshot

FORMAT = 3
# Raise it when the same media would give other features: the feature cache is keyed by it.
EXTRACTOR_VERSION = 2

SPEC_FILE = "extractor.json"
PARTS_FILE = "parts.safetensors"
BACKBONE_FOLDER = "backbone"
REQUIRED_PATTERNS = ["config.json", "preprocessor_config.json", "model*.safetensors"]
BACKBONE_PATTERNS = [*REQUIRED_PATTERNS, "model.safetensors.index.json"]


@dataclass(frozen=True, kw_only=True)
class ExtractorSpec:
    """All that decides a video's features, apart from the video."""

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
    distinct_frames: int | None = None  # the most that are kept of each video; all in formats 1 and 2

    @property
    def identity(self) -> str:
        """A hash of the extractor's content. Where the backbone came from does not matter."""
        content = asdict(self) | {"backbone": "", "revision": ""}
        for added in ("pools", "distinct_frames"):
            if not content[added]:  # so that an extractor has one identity in every format
                del content[added]
        return digest(EXTRACTOR_VERSION, content)

    def save(self, folder: Path) -> None:
        write_json(folder / SPEC_FILE, {"format": FORMAT, **asdict(self)})

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**check_format(read_json(folder / SPEC_FILE), FORMAT, folder))


# For a data set without media. It has no backbone, and its sizes are those of the blank frame that a network reads.
NO_EXTRACTOR = ExtractorSpec(method="no_media", dim=1, parts=1, part_dim=1)


def find_backbone(name: str, revision: str) -> Path:
    """Return the folder that `name` is, or else the hub's files, in a cache folder named after their commit.

    Raises PoetError if the hub cannot supply them.
    """
    if Path(name).is_dir():
        return Path(name).resolve()
    try:
        return hub_snapshot(name, revision, BACKBONE_PATTERNS, REQUIRED_PATTERNS)
    except PoetError as error:
        raise PoetError(f"vision.backbone: {error}") from None


def backbone_files(folder: Path) -> list[Path]:
    """Return the files of a backbone's folder that Poet loads."""
    return sorted(path for pattern in BACKBONE_PATTERNS for path in folder.glob(pattern))


def backbone_digest(folder: Path) -> str:
    """Return a hash of the backbone's settings and weights."""
    return digest([(path.name, cached_file_digest(path)) for path in backbone_files(folder)])


def locate_backbone(extractor: Path) -> Path:
    """Return the folder of an extractor's backbone: the copy that it carries, or else the one that it names.

    Raises PoetError if the named one has changed since the extractor was made.
    """
    if (extractor / BACKBONE_FOLDER).is_dir():
        return extractor / BACKBONE_FOLDER
    spec = ExtractorSpec.load(extractor)
    source = _find_moved_backbone(extractor, Path(spec.backbone)) or find_backbone(spec.backbone, spec.revision)
    if backbone_digest(source) != spec.backbone_digest:
        raise PoetError(f"the backbone {spec.backbone} has changed since this extractor was made")
    return source


def bundle_backbone(source: Path, folder: Path) -> None:
    """Copy the backbone of the extractor in `source` into its copy in `folder`, which then needs nothing else."""
    files = backbone_files(locate_backbone(source))
    bundled = folder / BACKBONE_FOLDER
    bundled.mkdir()
    for file in files:
        if file.name == "model.safetensors":
            _copy_without_text_tower(file, bundled / file.name)
        else:
            shutil.copyfile(file, bundled / file.name)


def _find_moved_backbone(extractor: Path, old_path: Path) -> Path | None:
    """Return where a backbone's folder is now, if it has moved with the workspace that holds the extractor."""
    if not old_path.is_absolute() or old_path.is_dir():
        return None
    for root in extractor.resolve().parents:
        for start in range(1, len(old_path.parts)):
            candidate = root.joinpath(*old_path.parts[start:])
            if (candidate / "config.json").is_file():
                return candidate
    return None


def _copy_without_text_tower(source: Path, target: Path) -> None:
    from safetensors.torch import load_file, save_file

    weights = {name: tensor for name, tensor in load_file(source).items() if not name.startswith("text_model.")}
    save_file(weights, target, {"format": "pt"})
