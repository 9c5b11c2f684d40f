"""What the stages write about a cell. None of it holds a run id, so it is true on any machine."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from poet.settings import Language
from poet.utils.files import Record

MOST_MALFORMED = 50  # in percent


@dataclass(frozen=True)
class Cell:
    """One entry of the matrix."""

    dataset: str
    model: str
    seed: int

    def __str__(self) -> str:
        return f"{self.dataset}/{self.model}/{self.seed}"

    def stage(self, name: str) -> str:
        """As DVC names it."""
        return f"{name}@{self.dataset}-{self.model}-{self.seed}"


@dataclass(frozen=True)
class DatasetInfo(Record):
    language: Language
    synthetic: bool


@dataclass(frozen=True)
class TrainingRecord(Record):
    identity: str  # a hash of the settings, data and code
    params: dict[str, Any]
    selected_on: str
    best_epoch: int
    history: list[dict[str, float]]
    parameters: int


@dataclass(frozen=True)
class EvaluationRecord(Record):
    format: ClassVar[int] = 2

    identity: str  # of the training
    search: dict[str, Any]
    validation_rows: str  # a hash; scores compare only where it is the same
    selection_metric: str
    val: dict[str, float]
    test: dict[str, float]
    not_computed: dict[str, str]
    captions_per_second: float
    guarded_val: dict[str, float] = field(default_factory=dict)  # of the captions that users get; not in format 1


class Ranking(NamedTuple):
    """A model's place in the contest for champion. Greater is better, field by field."""

    is_sound: bool  # no more than half of its captions are malformed
    score: float
    learns: bool  # a look-up loses a tie

    @classmethod
    def of(cls, guarded_scores: dict[str, float], metric: str, learns: bool) -> "Ranking":
        return cls(guarded_scores["malformed"] <= MOST_MALFORMED, guarded_scores[metric], learns)


@dataclass(frozen=True)
class FinishedCell:
    cell: Cell
    training: TrainingRecord
    evaluation: EvaluationRecord

    @property
    def ranking(self) -> Ranking:
        scores = self.evaluation.guarded_val or self.evaluation.val | {"malformed": 0}
        return Ranking.of(scores, self.evaluation.selection_metric, bool(self.training.history))

    def costs(self) -> dict[str, float]:
        return {
            "cost/parameters": self.training.parameters,
            "cost/epochs": len(self.training.history),
            "cost/train_seconds": sum(epoch["seconds"] for epoch in self.training.history),
            "cost/captions_per_second": self.evaluation.captions_per_second,
        }


def by_dataset(finished: list[FinishedCell]) -> dict[str, list[FinishedCell]]:
    names = dict.fromkeys(done.cell.dataset for done in finished)
    return {name: [done for done in finished if done.cell.dataset == name] for name in names}
