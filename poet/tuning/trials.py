"""A trial: one model trained with one point's settings, and what came of it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from poet.training.checkpoint import CheckpointStore
from poet.training.job import TrainingJob
from poet.training.validation import Metrics, best_validation
from poet.tuning.space import Point, describe_point
from poet.utils.files import Record

Outcome = Literal["unfinished", "complete", "stopped early", "failed"]


@dataclass(frozen=True)
class TrialRecord(Record):
    """A finished trial as it is stored, so that a search that is run again does not repeat it."""

    outcome: Outcome
    history: list[Metrics]


@dataclass
class Trial:
    point: Point  # empty for the settings that the model has now
    job: TrainingJob
    params: dict[str, Any]  # all its settings, as MLflow shows them
    identity: str  # the one that the cell would have with these settings
    checkpoints: CheckpointStore
    record_path: Path
    outcome: Outcome = "unfinished"
    history: list[Metrics] = field(default_factory=list)
    error: str = ""

    def __post_init__(self) -> None:
        if self.record_path.exists():
            record = TrialRecord.load(self.record_path)
            self.outcome = record.outcome
            self.history = record.history

    def __str__(self) -> str:
        return describe_point(self.point)

    @property
    def best(self) -> Metrics:
        """The metrics of the best epoch so far. It is empty before the first that was validated."""
        return best_validation(self.history)

    def finish(self, outcome: Outcome, error: str = "") -> None:
        """Record the outcome. A failure is not stored, as its cause may be gone by the next run."""
        self.outcome = outcome
        self.error = error
        if outcome != "failed":
            TrialRecord(outcome, self.history).save(self.record_path)
