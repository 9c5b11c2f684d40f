"""All that is needed to carry on training, and where it is kept."""

import io
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from poet.errors import PoetError
from poet.training.distributed import ProcessGroup
from poet.utils.files import check_format
from poet.utils.storage import Folder

FORMAT = 2
FILE_NAME = "checkpoint.pt"


@dataclass
class Checkpoint:
    history: list[dict[str, float]] = field(default_factory=list)  # one entry for each finished epoch
    best_epoch: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    weights: dict[str, Tensor] = field(default_factory=dict)
    optimizer: dict[str, Any] = field(default_factory=dict)
    # Format 1 lacks the rest, and its defaults describe it.
    course: int = 0
    earlier_epochs: int = 0  # those of the courses before this one
    temperature: float = 1.0  # of the best weights
    steps: int = 0  # into the unfinished epoch
    sums: list[float] = field(default_factory=lambda: [0.0, 0.0])  # of those steps' figure


@dataclass(frozen=True)
class CheckpointStore:
    """Of one job. Every worker reads them, and the first writes them."""

    folder: Folder

    def latest(self) -> Checkpoint | None:
        try:
            stored = torch.load(io.BytesIO(self.folder.read(FILE_NAME)), "cpu", weights_only=True)
        except FileNotFoundError:
            return None
        return Checkpoint(**check_format(stored, FORMAT, self.folder.location))

    def save(self, checkpoint: Checkpoint) -> None:
        group, faults = ProcessGroup(), []
        if group.rank == 0:
            torch.save({"format": FORMAT, **vars(checkpoint)}, content := io.BytesIO())
            try:
                self.folder.write(FILE_NAME, content.getvalue())
            except (OSError, PoetError) as error:
                faults.append(getattr(error, "strerror", None) or str(error))
        for fault in group.join(faults):  # or the others would wait for the first for ever
            raise PoetError(
                f"no checkpoint can be saved in {self.folder.location}: {fault}; a rerun carries on from the last"
            )
