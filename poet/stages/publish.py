"""Bring MLflow up to date from the outputs, which may have come from a cache or from `dvc pull`.

Safe to repeat. It is the only stage that moves an alias.
"""

from dataclasses import dataclass
from pathlib import Path

from poet.files import Record, digest, file_digest
from poet.tracking.location import local_store, tracking_uri
from poet.workspace.layout import Workspace
from poet.workspace.records import by_dataset, finished_cells


@dataclass(frozen=True)
class Receipt(Record):
    """Loading MLflow takes seconds, so this says when it has everything already."""

    state: str
    runs: dict[str, tuple[str, str]]  # the ids of the experiment and the run, for each cell and for the report
    verdicts: list[str]

    @staticmethod
    def path(workspace: Workspace) -> Path:
        return workspace.private / "published.json" if workspace.is_trial else local_store(workspace) / "published.json"


def run(workspace: Workspace, force: bool = False) -> None:
    finished, path = finished_cells(workspace), Receipt.path(workspace)
    evaluations = [file_digest(workspace.outputs(done.cell).evaluation) for done in finished]
    state = digest(tracking_uri(workspace), evaluations, file_digest(workspace.report))
    if not force and path.exists() and (last := Receipt.load(path)).state == state:
        Receipt(state, last.runs, ["Nothing has changed since the last run."]).save(path)
        print("MLflow is up to date")
        return
    from poet.stages.champion import hold_contest
    from poet.tracking.reports import log_report
    from poet.tracking.runs import complete_runs
    from poet.tracking.store import reaching_mlflow

    runs, verdicts = dict[str, tuple[str, str]](), []
    with reaching_mlflow():
        for dataset, cells in by_dataset(finished).items():
            ids = complete_runs(workspace, dataset, cells)
            runs |= {str(cell): pair for cell, pair in ids.items()}
            if not workspace.is_trial:  # settings that were tried once must not decide what later runs caption with
                verdicts.append(
                    f"{dataset}: {hold_contest(workspace, cells, {cell: run for cell, (_, run) in ids.items()})}"
                )
                print(verdicts[-1])
        Receipt(state, runs | {"report": log_report(workspace)}, verdicts).save(path)
