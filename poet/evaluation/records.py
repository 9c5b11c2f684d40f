"""What the stages write about a cell. None of it holds a run id, so it is true on any machine.

Every command imports this file, so it imports nothing that is slow to load.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from poet.settings import Language
from poet.utils.files import Record, read_json_lines

MAX_MALFORMED_PERCENT = 50
# On a hundred rows a smaller lead in CIDEr is noise, and the look-up's text is at least the shop's own grammar.
LOOK_UP_HEAD_START = 1.2


@dataclass(frozen=True)
class Cell:
    """One entry of the matrix: a model, trained on a data set with a seed."""

    dataset: str
    model: str
    seed: int

    def __str__(self) -> str:
        return f"{self.dataset}/{self.model}/{self.seed}"

    def stage(self, name: str) -> str:
        """Return DVC's name for this cell's instance of a stage."""
        return f"{name}@{self.dataset}-{self.model}-{self.seed}"


@dataclass(frozen=True)
class DatasetInfo(Record):
    """What later stages need to know about a curated data set."""

    language: Language
    synthetic: bool  # whether its videos are rendered
    drafts: dict[str, int] = field(default_factory=dict)  # the items with model-written text, by split

    @property
    def drafts_note(self) -> str:
        """What a reader of the scores should know, or "" if no held-out reference is a draft."""
        if not self.drafts.keys() & {"val", "test"}:
            return ""
        return (
            f"The references of {self.drafts.get('val', 0):,} validation and {self.drafts.get('test', 0):,} test items "
            "are model-written. Scores against them measure agreement with that model, and not quality."
        )


@dataclass(frozen=True)
class TrainingRecord(Record):
    """How a cell was trained."""

    identity: str  # a hash of the settings, data and code
    params: dict[str, Any]
    selected_on: str  # the metric that chose the best epoch, or "nothing"
    best_epoch: int
    history: list[dict[str, float]]  # each epoch's metrics; a look-up has none
    parameters: int  # the model's size


@dataclass(frozen=True)
class EvaluationRecord(Record):
    """How a cell scored. `val` and `test` are without the guard, but for the names in `test` that start guarded/."""

    format: ClassVar[int] = 2

    identity: str  # of the training
    search: dict[str, Any]
    validation_rows: str  # a hash; scores compare only where it is the same
    selection_metric: str
    val: dict[str, float]
    test: dict[str, float]
    not_computed: dict[str, str]  # the reason, by metric
    captions_per_second: float
    guarded_val: dict[str, float] = field(default_factory=dict)  # of the captions that users get; not in format 1


@dataclass(frozen=True)
class Ranking:
    """A model's place in the contest for champion."""

    is_sound: bool  # no more than half of its captions are malformed
    score: float
    learns: bool  # if not, it is a look-up
    metric: str = "CIDEr"

    @classmethod
    def of(cls, guarded_scores: dict[str, float], metric: str, learns: bool) -> "Ranking":
        """Rank a model on one metric of its guarded validation scores."""
        is_sound = guarded_scores["malformed"] <= MAX_MALFORMED_PERCENT
        return cls(is_sound, guarded_scores[metric], learns, metric)

    @property
    def key(self) -> tuple[bool, float, bool]:
        """Greater for the better model. A look-up has a head start in CIDEr, and loses a tie."""
        has_head_start = not self.learns and self.metric == "CIDEr"
        return self.is_sound, self.score * (LOOK_UP_HEAD_START if has_head_start else 1), self.learns


@dataclass(frozen=True)
class FinishedCell:
    """A cell whose latest training has been evaluated."""

    cell: Cell
    training: TrainingRecord
    evaluation: EvaluationRecord

    @property
    def ranking(self) -> Ranking:
        """The cell's place in the contest for champion. A record in format 1 is ranked on its unguarded scores."""
        scores = self.evaluation.guarded_val or {**self.evaluation.val, "malformed": 0}
        return Ranking.of(scores, self.evaluation.selection_metric, learns=bool(self.training.history))

    def costs(self) -> dict[str, float]:
        """Return the model's size, its training time and its speed, each as cost/NAME."""
        return {
            "cost/parameters": self.training.parameters,
            "cost/epochs": len(self.training.history),
            "cost/train_seconds": sum(epoch["seconds"] for epoch in self.training.history),
            "cost/captions_per_second": self.evaluation.captions_per_second,
        }


def group_by_dataset(finished: list[FinishedCell]) -> dict[str, list[FinishedCell]]:
    """Group cells by their data set, in the order given."""
    groups: dict[str, list[FinishedCell]] = {}
    for done in finished:
        groups.setdefault(done.cell.dataset, []).append(done)
    return groups


def read_captions(path: Path) -> dict[str, str]:
    """Return a cell's test captions by item id, in the file's order."""
    return {row["id"]: row["caption"] for row in read_json_lines(path)}
