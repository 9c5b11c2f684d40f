"""All that decides a video's features, apart from the video."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from poet.files import checked, digest, read_json, write_json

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
        return cls(**checked(read_json(folder / SPEC_FILE), FORMAT, folder))
