"""What the stages write about a cell. None of it holds a run id, so it is true on any machine.

Every command imports this file, so it imports nothing that is slow to load.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from poet.settings import Language
from poet.utils.files import Record, check_format, read_json, read_json_lines

# The safest first. A look-up's grammar is the shop's own, and an adapted one describes this product and not another.
ModelKind = Literal["adapted look-up", "look-up", "writer"]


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

    format: ClassVar[int] = 2

    identity: str  # a hash of the settings, data and code
    params: dict[str, Any]
    selected_on: str  # the metric that chose the best epoch, or "nothing"
    best_epoch: int
    history: list[dict[str, float]]  # each epoch's metrics, if it has epochs
    parameters: int  # the model's size
    kind: ModelKind = "writer"

    @classmethod
    def load(cls, path: Path) -> Self:
        stored = check_format(read_json(path), cls.format, path)
        stored.setdefault("kind", "writer" if stored["history"] else "look-up")  # as format 1 told them apart
        return cls(**stored)


@dataclass(frozen=True)
class EvaluationRecord(Record):
    """How a cell scored. `val` and `test` are without the guard, but for the names in `test` that start guarded/."""

    format: ClassVar[int] = 3

    identity: str  # of the training
    search: dict[str, Any]
    validation_rows: str  # a hash; scores compare only where it is the same
    selection_metric: str
    val: dict[str, float]
    test: dict[str, float]
    not_computed: dict[str, str]  # the reason, by metric
    captions_per_second: float
    guarded_val: dict[str, float] = field(default_factory=dict)  # of the captions that users get; not in format 1
    guarded_val_rows: list[float] = field(default_factory=list)  # their CIDEr, row by row; since format 3


@dataclass(frozen=True)
class FinishedCell:
    """A cell whose latest training has been evaluated."""

    cell: Cell
    training: TrainingRecord
    evaluation: EvaluationRecord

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


def headline_prefix(cells: list[FinishedCell]) -> str:
    """Return the prefix of the scores by which these cells are compared.

    A model of the paper's text writes at most 30 content words, so against whole references its CIDEr is near zero.
    """
    return "processed/" if all("processed/BLEU-1" in done.evaluation.test for done in cells) else ""


def read_captions(path: Path) -> dict[str, str]:
    """Return a cell's test captions by item id, in the file's order."""
    return {row["id"]: row["caption"] for row in read_json_lines(path)}
