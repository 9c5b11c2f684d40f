"""What the stages write about a cell. None of it holds a run id, so it is true on any machine."""

from dataclasses import dataclass
from typing import Any

from poet.files import Record
from poet.settings import Language
from poet.workspace.layout import Cell, Workspace


@dataclass(frozen=True)
class About(Record):
    language: Language
    synthetic: bool


@dataclass(frozen=True)
class Training(Record):
    identity: str  # a hash of the settings, data and code
    params: dict[str, Any]
    selected_on: str
    best_epoch: int
    history: list[dict[str, float]]
    parameters: int


@dataclass(frozen=True)
class Evaluation(Record):
    identity: str  # of the training
    search: dict[str, Any]
    validation_rows: str  # a hash; scores compare only where it is the same
    selection_metric: str
    val: dict[str, float]
    test: dict[str, float]
    not_computed: dict[str, str]
    captions_per_second: float


@dataclass(frozen=True)
class FinishedCell:
    cell: Cell
    training: Training
    evaluation: Evaluation

    def costs(self) -> dict[str, float]:
        return {
            "cost/parameters": self.training.parameters,
            "cost/epochs": len(self.training.history),
            "cost/train_seconds": sum(epoch["seconds"] for epoch in self.training.history),
            "cost/captions_per_second": self.evaluation.captions_per_second,
        }


def finished_cells(workspace: Workspace) -> list[FinishedCell]:
    """Scores left over from an earlier training do not count."""
    finished = []
    for cell in workspace.cells():
        paths = workspace.outputs(cell)
        if paths.training.exists() and paths.evaluation.exists():
            training, evaluation = Training.load(paths.training), Evaluation.load(paths.evaluation)
            if training.identity == evaluation.identity:
                finished.append(FinishedCell(cell, training, evaluation))
    return finished


def by_dataset(finished: list[FinishedCell]) -> dict[str, list[FinishedCell]]:
    names = dict.fromkeys(done.cell.dataset for done in finished)
    return {name: [done for done in finished if done.cell.dataset == name] for name in names}
