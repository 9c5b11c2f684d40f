"""Bring MLflow up to date from the outputs, which may have come from a cache or from `dvc pull`.

Safe to repeat. It is the only stage that moves an alias.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

from poet.errors import PoetError
from poet.evaluation.records import Cell, FinishedCell, group_by_dataset
from poet.tracking.location import is_local, local_store, store_stamp, tracking_uri
from poet.utils.files import Record, digest, file_digest
from poet.workspace.layout import Workspace, finished_cells

UNCHANGED = "Nothing has changed since the last run."
UP_TO_DATE = "MLflow is up to date"

Runs = dict[str, tuple[str, str]]  # the ids of the experiment and the run, for each cell and for the report


@dataclass(frozen=True)
class PublishRecord(Record):
    """What was published last. Importing MLflow takes seconds, which this saves when nothing has changed."""

    format: ClassVar[int] = 2

    state: str  # a hash of what was published
    runs: Runs
    verdicts: list[str]
    stamp: list[list[int]] = field(default_factory=list)  # of the workspace's own MLflow afterwards

    @staticmethod
    def path(workspace: Workspace) -> Path:
        return workspace.private / "published.json" if workspace.is_trial else local_store(workspace) / "published.json"


def run(workspace: Workspace, force: bool = False) -> None:
    finished = finished_cells(workspace)
    if not all(done.evaluation.guarded_val for done in finished):
        raise PoetError("these results are from an earlier release; run `dvc repro`")
    state = _state(workspace, finished)
    path = PublishRecord.path(workspace)
    last = PublishRecord.load(path) if path.exists() and not force else PublishRecord("", {}, [])
    is_new = last.state != state
    if not is_new and is_local(workspace) and last.stamp == store_stamp(workspace):
        replace(last, verdicts=[UNCHANGED]).save(path)
        print(UP_TO_DATE)
        return

    runs, verdicts = _publish(workspace, finished, is_new)
    print("\n".join(verdicts) or UP_TO_DATE)
    if not verdicts and not is_new:
        verdicts = [UNCHANGED]
    PublishRecord(state, runs, verdicts, store_stamp(workspace)).save(path)


def _state(workspace: Workspace, finished: list[FinishedCell]) -> str:
    """Return a hash of all that is to be published, and of where it goes."""
    evaluations = [file_digest(workspace.outputs(done.cell).evaluation) for done in finished]
    settings = workspace.settings.model_dump(include={"workspace_id", "guard"})
    return digest(tracking_uri(workspace), settings, evaluations, file_digest(workspace.report))


def _publish(workspace: Workspace, finished: list[FinishedCell], is_new: bool) -> tuple[Runs, list[str]]:
    """Complete the runs and choose the champions. Return the runs, and the lines to tell the user."""
    from poet.tracking.runs import complete_runs, log_report
    from poet.tracking.store import translate_mlflow_errors

    runs: Runs = {}
    verdicts: list[str] = []
    with translate_mlflow_errors():
        for dataset, cells in group_by_dataset(finished).items():
            refs = complete_runs(workspace, dataset, cells)
            runs |= {str(cell): ref for cell, ref in refs.items()}
            if not workspace.is_trial:  # settings that were tried once must not decide what later runs caption with
                run_ids = {cell: ref.run_id for cell, ref in refs.items()}
                verdicts += [f"{dataset}: {line}" for line in _choose_champion(workspace, cells, run_ids, is_new)]
        runs["report"] = log_report(workspace)
    return runs, verdicts


def _choose_champion(
    workspace: Workspace, cells: list[FinishedCell], run_ids: dict[Cell, str], is_new: bool
) -> list[str]:
    """Return what happened, in lines. Without new results, an alias that a person has moved stays where it is."""
    from poet.tracking.champion import ChampionSelection
    from poet.tracking.serving import write_serving_note

    with TemporaryDirectory() as scratch:
        selection = ChampionSelection(workspace, cells, Path(scratch))
        lines = [selection.restore_alias()]
        if is_new or not selection.registry.champion():
            lines += [selection.select(run_ids), *selection.remarks()]
    write_serving_note(workspace, cells)
    return [line for line in lines if line]
