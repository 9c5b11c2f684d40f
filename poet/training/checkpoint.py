"""Checkpoints: all that is needed to resume training, and where it is kept."""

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
    """The state of a training run. The fields' names are the keys of the stored file."""

    history: list[dict[str, float]] = field(default_factory=list)  # the metrics of each finished epoch
    best_epoch: int = 0  # from 1
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    weights: dict[str, Tensor] = field(default_factory=dict)
    optimizer: dict[str, Any] = field(default_factory=dict)
    # Format 1 lacks the rest, and these defaults describe it.
    course: int = 0  # the index of the current stage
    earlier_epochs: int = 0  # in the stages before it
    temperature: float = 1.0  # at which the best weights decode
    steps: int = 0  # taken in the unfinished epoch
    sums: list[float] = field(default_factory=lambda: [0.0, 0.0])  # the numerator and denominator of their metric

    @property
    def stage_history(self) -> list[dict[str, float]]:
        """The metrics of the current stage's finished epochs."""
        return self.history[self.earlier_epochs :]

    def start_stage(self, index: int) -> None:
        self.course = index
        self.earlier_epochs = len(self.history)


@dataclass(frozen=True)
class CheckpointStore:
    """Holds one job's latest checkpoint. Every worker reads it, and the first writes it."""

    folder: Folder

    def latest(self) -> Checkpoint | None:
        """Return the saved checkpoint, or None if there is none."""
        try:
            content = self.folder.read(FILE_NAME)
        except FileNotFoundError:
            return None
        stored = torch.load(io.BytesIO(content), "cpu", weights_only=True)
        return Checkpoint(**check_format(stored, FORMAT, self.folder.location))

    def save(self, checkpoint: Checkpoint) -> None:
        """Replace the saved checkpoint. Every worker must call this, and all raise PoetError if writing fails."""
        group = ProcessGroup()
        errors = []
        if group.rank == 0:
            buffer = io.BytesIO()
            torch.save({"format": FORMAT, **vars(checkpoint)}, buffer)
            try:
                self.folder.write(FILE_NAME, buffer.getvalue())
            except (OSError, PoetError) as error:
                errors.append(getattr(error, "strerror", None) or str(error))

        errors = group.all_gather(errors)  # or the others would wait for the first for ever
        if errors:
            raise PoetError(
                f"no checkpoint can be saved in {self.folder.location}: {errors[0]}; a rerun carries on from the last"
            )
