"""All that is needed to carry on after an epoch, and where it is kept."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self

import torch
from torch import Tensor

from poet.files import checked, replacing

FORMAT = 1
FILE_NAME = "checkpoint.pt"


@dataclass
class Checkpoint:
    history: list[dict[str, float]] = field(default_factory=list)  # one entry for each finished epoch
    best_epoch: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    weights: dict[str, Tensor] = field(default_factory=dict)
    optimizer: dict[str, Any] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        with replacing(folder / FILE_NAME) as scratch:
            torch.save({"format": FORMAT, **vars(self)}, scratch)

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(**checked(torch.load(folder / FILE_NAME, "cpu", weights_only=True), FORMAT, folder))


class Checkpoints(Protocol):
    def latest(self) -> Checkpoint | None: ...

    def save(self, checkpoint: Checkpoint) -> None:
        """Every worker calls this after every epoch."""


@dataclass(frozen=True)
class FolderCheckpoints:
    folder: Path

    def latest(self) -> Checkpoint | None:
        return Checkpoint.read(self.folder) if (self.folder / FILE_NAME).exists() else None

    def save(self, checkpoint: Checkpoint) -> None:
        checkpoint.write(self.folder)
