"""Says which version is serving a data set, and whether the latest scores are its own."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime

from mlflow.entities import Run

from poet.errors import PoetError
from poet.evaluation.ranking import best_cell
from poet.evaluation.records import FinishedCell
from poet.tracking.location import is_local, local_store
from poet.tracking.registry import Registry
from poet.tracking.store import connect, translate_mlflow_errors
from poet.utils.files import write_text
from poet.utils.markup import render
from poet.workspace.layout import Workspace


def describe_serving(workspace: Workspace, cells: Sequence[FinishedCell]) -> str:
    """Return a sentence or two on the champion of the cells' data set. If MLflow fails, they say so."""
    try:
        with translate_mlflow_errors():
            return _describe(workspace, cells)
    except PoetError as error:
        return f"Cannot tell which model is serving {cells[0].cell.dataset}: {error}"


def write_serving_note(workspace: Workspace, cells: Sequence[FinishedCell]) -> None:
    """Write the note that the report shows. The report cannot hold it, as DVC caches that before the alias moves."""
    text = describe_serving(workspace, cells)
    page = render("poet.tracking", "serving.html", text=text, time=datetime.now(UTC))
    write_text(workspace.private / "serving" / f"{cells[0].cell.dataset}.html", page)


def _describe(workspace: Workspace, cells: Sequence[FinishedCell]) -> str:
    best = best_cell(cells).cell
    nothing = f"No version is serving {best.dataset}; `dvc repro` makes a champion, or says why it cannot."
    if is_local(workspace) and not local_store(workspace).exists():
        return nothing
    client = connect(workspace, create=False)
    champion = Registry(workspace, best.dataset).champion()
    if champion is None:
        return nothing

    serving = f"{champion.name} version {champion.version} is serving."
    if not champion.run_id:
        return f"{serving} Its run was deleted, so it is not known whether these scores are its own."
    run = client.get_run(champion.run_id)
    shown = next((done.cell for done in cells if _is_run_of(run, done)), None)
    if shown == best:
        return f"{serving} It is {best.model} seed {best.seed}, the best here on validation rows."
    dataset_option = "" if best.dataset == workspace.settings.matrix.datasets[0] else f" --dataset {best.dataset}"
    advice = f"To compare them, run `poet compare champion models/{best}{dataset_option}`."
    if shown:
        return f"{serving} It is {shown.model} seed {shown.seed}, not {best.model} seed {best.seed}. {advice}"
    return f"{serving} These scores are NOT its own: they are of other runs. {advice}"


def _is_run_of(run: Run, done: FinishedCell) -> bool:
    """Return whether a run logged this cell's training and scores. New rows or a new beam width change the scores."""
    scores = done.evaluation.test.items()
    has_scores = all(math.isclose(run.data.metrics.get(f"test/{name}", math.nan), value) for name, value in scores)
    return has_scores and run.data.tags.get("poet.cell") == done.training.identity
