"""Bring MLflow up to date from the outputs, which may have come from a cache or from `dvc pull`.

Safe to repeat. It is the only stage that moves an alias.
"""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

from poet.errors import PoetError
from poet.evaluation.records import Cell, FinishedCell, by_dataset
from poet.tracking.location import is_local, local_store, store_stamp, tracking_uri
from poet.utils.files import Record, digest, file_digest
from poet.workspace.layout import Workspace, finished_cells

UNCHANGED = "Nothing has changed since the last run."


@dataclass(frozen=True)
class PublishRecord(Record):
    """Loading MLflow takes seconds, so this says when it has everything already."""

    format: ClassVar[int] = 2

    state: str  # a hash of what was published
    runs: dict[str, tuple[str, str]]  # the ids of the experiment and the run, for each cell and for the report
    verdicts: list[str]
    stamp: list[list[int]] = field(default_factory=list)  # of the workspace's own MLflow afterwards

    @staticmethod
    def path(workspace: Workspace) -> Path:
        return workspace.private / "published.json" if workspace.is_trial else local_store(workspace) / "published.json"


def run(workspace: Workspace, force: bool = False) -> None:
    finished = finished_cells(workspace)
    if not all(done.evaluation.guarded_val for done in finished):
        raise PoetError("these results are from an earlier release; run `dvc repro`")
    evaluations = [file_digest(workspace.outputs(done.cell).evaluation) for done in finished]
    settings = workspace.settings.model_dump(include={"workspace_id", "guard"})
    state = digest(tracking_uri(workspace), settings, evaluations, file_digest(workspace.report))
    path = PublishRecord.path(workspace)
    last = PublishRecord.load(path) if path.exists() and not force else PublishRecord("", {}, [])
    if last.state == state and is_local(workspace) and last.stamp == store_stamp(workspace):
        PublishRecord(state, last.runs, [UNCHANGED], last.stamp).save(path)
        print("MLflow is up to date")
        return
    from poet.tracking.runs import complete_runs, log_report
    from poet.tracking.store import reaching_mlflow

    runs: dict[str, tuple[str, str]] = {}
    verdicts: list[str] = []
    with reaching_mlflow():
        for dataset, cells in by_dataset(finished).items():
            ids = complete_runs(workspace, dataset, cells)
            runs |= {str(cell): pair for cell, pair in ids.items()}
            if not workspace.is_trial:  # settings that were tried once must not decide what later runs caption with
                run_ids = {cell: run_id for cell, (_, run_id) in ids.items()}
                lines = _choose_champion(workspace, cells, run_ids, is_new=last.state != state)
                verdicts += [f"{dataset}: {line}" for line in lines]
        runs["report"] = log_report(workspace)
    print(*verdicts or ["MLflow is up to date"], sep="\n")
    PublishRecord(state, runs, verdicts or [UNCHANGED] * (last.state == state), store_stamp(workspace)).save(path)


def _choose_champion(workspace: Workspace, cells: list[FinishedCell], runs: dict[Cell, str], is_new: bool) -> list[str]:
    """Without new results, an alias that a person has moved stays where it is."""
    from poet.tracking.champion import ChampionSelection

    with TemporaryDirectory() as scratch:
        contest = ChampionSelection(workspace, cells, Path(scratch))
        lines = [contest.restore_alias()]
        if is_new or not contest.registry.champion():
            lines += [contest.hold(runs), *contest.remarks()]
    return list(filter(None, lines))
