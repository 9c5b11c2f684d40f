"""Write each cell's training curves for `dvc plots`: a file for each metric, with a row for each epoch."""

from collections import defaultdict
from pathlib import Path

from poet.evaluation.records import TrainingRecord
from poet.utils.files import write_text
from poet.workspace.layout import Workspace


def run(workspace: Workspace) -> None:
    workspace.curves.mkdir(parents=True, exist_ok=True)  # DVC wants it even if no model has epochs
    for cell in workspace.cells():
        training = workspace.outputs(cell).training
        if training.exists():  # a failed cell has none
            _write_curves(workspace.curves / str(cell), TrainingRecord.load(training).history)


def _write_curves(folder: Path, history: list[dict[str, float]]) -> None:
    """A metric may lack epochs, as the reward does before reinforcement learning starts."""
    rows = defaultdict(list)
    for epoch, metrics in enumerate(history, 1):
        for name, value in metrics.items():
            rows[name].append(f"{epoch},{value}\n")
    rows.pop("seconds", None)
    for name, lines in rows.items():
        write_text(folder / f"{name}.csv", "".join([f"epoch,{name}\n", *lines]))
