"""The MLflow runs of cells, reports, ratings and flows."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING, Any

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Metric, Param, RunTag

from poet.errors import PoetError
from poet.evaluation.records import Cell, DatasetInfo, FinishedCell
from poet.models.config import WEIGHTS_FILE
from poet.tracking.location import FLOW_RUN_VARIABLE
from poet.tracking.store import connect, experiment_id, reaching_mlflow, runs_with_key
from poet.utils.files import digest, file_digest, folder_digest, read_json, read_json_lines
from poet.workspace.git import data_hashes, git_tags
from poet.workspace.layout import Workspace

# What spans models goes to an experiment of its own, so that a data set's runs stay comparable.

if TYPE_CHECKING:
    from poet.evaluation.ratings import Ratings

EXPERIMENT = "Reports and ratings"
FLOW_RUN_TAG = "poet.flow_run"


@contextmanager
def _run(
    workspace: Workspace, name: str, key: str, place: str = EXPERIMENT, status: str = "FINISHED"
) -> Iterator[tuple[MlflowClient, str]]:
    client = connect(workspace)
    experiment = experiment_id(client, workspace, place)
    tags = git_tags(workspace.root) | flow_run_tags() | {"poet.key": key}
    run, *_ = runs_with_key(client, experiment, key) or [client.create_run(experiment, tags=tags, run_name=name)]
    try:
        yield client, run.info.run_id
    except Exception:
        client.set_terminated(run.info.run_id, "FAILED")
        raise
    client.set_terminated(run.info.run_id, status)


def flow_run_tags() -> dict[str, str]:
    """In a stage that a flow started, the tag by which that flow finds the runs of a stage that was killed."""
    flow_run = os.environ.get(FLOW_RUN_VARIABLE)
    return {FLOW_RUN_TAG: flow_run} if flow_run else {}


def end_runs_of_flow(workspace: Workspace, flow_run: str, status: str) -> None:
    """Gives this status to the runs that the flow's stages left running."""
    with reaching_mlflow():
        client = connect(workspace)
        experiments = [experiment.experiment_id for experiment in client.search_experiments()]
        for run in client.search_runs(experiments, f"tags.`{FLOW_RUN_TAG}` = '{flow_run}' and status = 'RUNNING'"):
            client.set_terminated(run.info.run_id, status)


def log_report(workspace: Workspace) -> tuple[str, str]:
    name = f"report on {', '.join(workspace.settings.matrix.datasets)}"
    with _run(workspace, name, file_digest(workspace.report)) as (client, run_id):
        for path in (workspace.report, workspace.results, workspace.comparison):
            client.log_artifact(run_id, str(path))
    return client.get_run(run_id).info.experiment_id, run_id


def log_flow_run(
    workspace: Workspace, name: str, key: str, parameters: Mapping[str, Any], figures: Mapping[str, float], status: str
) -> tuple[str, str]:
    with reaching_mlflow(), _run(workspace, name, key, "Flow runs", status) as (client, run_id):
        for parameter, value in parameters.items():
            client.log_param(run_id, parameter, value)
        for figure, value in figures.items():
            client.log_metric(run_id, figure, value)
        return client.get_run(run_id).info.experiment_id, run_id


def log_ratings(workspace: Workspace, ratings: "Ratings") -> None:
    with _run(workspace, f"ratings on {ratings.dataset}", digest(vars(ratings))) as (client, run_id):
        client.log_param(run_id, "sheets", ratings.sheets)
        for model, means in ratings.means.items():
            for criterion, mean in means.items():
                client.log_metric(run_id, f"{criterion}/{model}", mean)
        for criterion, alpha in ratings.agreement.items():
            if alpha is not None:
                client.log_metric(run_id, f"agreement/{criterion}", alpha)


# A cell's MLflow run. It is found by a hash, so a resumed or repeated stage continues the same run.

CAPTIONS_IN_TABLE = 1000
SECONDS_TO_FLUSH = 8
WEIGHTS_TAG = "poet.weights"


class CellRun:
    def __init__(
        self, workspace: Workspace, cell: Cell, identity: str, params: Mapping[str, Any], weights: str = ""
    ) -> None:
        """Training the same cell again can give other weights, so a run with results is kept for its own `weights`."""
        self.client, search = connect(workspace), workspace.settings.search.model_dump()
        synthetic = DatasetInfo.load(workspace.data(cell.dataset).about).synthetic
        self.experiment = experiment = experiment_id(self.client, workspace, cell.dataset + " (synthetic)" * synthetic)
        # One run is one training scored in one way: a new beam width gets a run of its own.
        key = digest(identity, search, file_digest(workspace.fingerprint("evaluate")))
        runs = [
            run
            for run in runs_with_key(self.client, experiment, key)
            if run.data.tags.get(WEIGHTS_TAG, weights) == weights
        ]
        if found := next(iter(runs), None):
            self.id, self.tags = found.info.run_id, found.data.tags
            self.tag(flow_run_tags())
            return
        self.tags = git_tags(workspace.root) | {name: str(value) for name, value in vars(cell).items()}
        self.tags |= {"poet.key": key, "poet.cell": identity, "synthetic": str(synthetic).lower()}
        self.tags |= flow_run_tags()
        name = f"{cell.model} seed {cell.seed}" + " (synthetic)" * synthetic
        self.id = self.client.create_run(experiment, tags=self.tags, run_name=name).info.run_id
        params = {**params, **{f"search.{name}": value for name, value in search.items()}}
        self.client.log_batch(self.id, params=[Param(name, str(value)) for name, value in params.items()])

    def log(self, by_step: Mapping[int, Mapping[str, float]]) -> None:
        now = int(1000 * time.time())
        metrics = [Metric(name, value, now, step) for step, row in by_step.items() for name, value in row.items()]
        self.client.log_batch(self.id, metrics)

    def tag(self, tags: Mapping[str, str]) -> None:
        self.client.log_batch(self.id, tags=[RunTag(name, value) for name, value in tags.items()])

    def epochs_logged(self) -> set[int]:
        return {point.step for point in self.client.get_metric_history(self.id, "seconds")}


@contextmanager
def live_run(
    workspace: Workspace, cell: Cell, identity: str, params: Mapping[str, Any]
) -> Iterator[Callable[[int, Mapping[str, float]], None]]:
    """Gives a function that logs an epoch. Training never waits for it, and `publish` makes up for what is lost."""
    with reaching_mlflow():
        run = CellRun(workspace, cell, identity, params)
        logged, status = run.epochs_logged(), "FAILED"
        run.client.update_run(run.id, "RUNNING")
    backlog: SimpleQueue[Callable[[], object] | None] = SimpleQueue()

    def work_off() -> None:
        for call in iter(backlog.get, None):
            with suppress(PoetError), reaching_mlflow():
                call()

    def log_epoch(epoch: int, metrics: Mapping[str, float]) -> None:
        if epoch not in logged:
            backlog.put(partial(run.log, {epoch: metrics}))
            logged.add(epoch)

    (thread := Thread(target=work_off, daemon=True)).start()
    try:
        yield log_epoch
        status = "FINISHED"
    except (KeyboardInterrupt, SystemExit):
        status = "KILLED"
        raise
    finally:
        backlog.put(partial(run.client.set_terminated, run.id, status))
        backlog.put(None)
        thread.join(SECONDS_TO_FLUSH)


def complete_runs(workspace: Workspace, dataset: str, cells: list[FinishedCell]) -> dict[Cell, tuple[str, str]]:
    """Log whatever each cell's run lacks, making the run if need be. Gives the ids of experiment and run."""
    hashes, run_ids = data_hashes(workspace.root, dataset), {}
    results = {Cell(row["dataset"], row["model"], row["seed"]): row for row in read_json(workspace.results)}
    for done in cells:
        weights = _weights_digest(workspace.outputs(done.cell).model)
        run = CellRun(workspace, done.cell, done.training.identity, done.training.params, weights)
        run_ids[done.cell], result = (run.experiment, run.id), results[done.cell]
        if run.tags.get("poet.published") != (state := digest(result["metrics"])):
            _log_outputs(run, workspace, done, result, hashes)
            run.tag({"poet.published": state, WEIGHTS_TAG: weights})
    return run_ids


def _weights_digest(folder: Path) -> str:
    """A family may keep its weights under other names."""
    return file_digest(folder / WEIGHTS_FILE) if (folder / WEIGHTS_FILE).exists() else folder_digest(folder)


def _log_outputs(
    run: CellRun, workspace: Workspace, done: FinishedCell, result: dict[str, Any], hashes: dict[str, str]
) -> None:
    training, evaluation, outputs = done.training, done.evaluation, workspace.outputs(done.cell)
    logged = run.epochs_logged()
    run.log({epoch: metrics for epoch, metrics in enumerate(training.history, 1) if epoch not in logged})
    scores = {f"test/{name}": value for name, value in result["metrics"].items()}
    scores |= {f"val_beam/{name}": value for name, value in evaluation.val.items()}
    scores |= {f"val_guarded/{name}": value for name, value in evaluation.guarded_val.items()}
    run.log({0: scores | done.costs() | {"best_epoch": training.best_epoch}})
    run.tag({f"dvc.{kind}": value for kind, value in hashes.items()} | {"selected_on": training.selected_on})
    run.tag({f"not_computed.{name}": reason for name, reason in result["not_computed"].items()})
    source = json.dumps({"uri": f"data/raw/{done.cell.dataset}"})
    run.client.log_inputs(run.id, [DatasetInput(Dataset(done.cell.dataset, hashes["raw"], "local", source))])
    rows = [
        [row["id"], row["caption"], " | ".join(row["references"]), " | ".join(row["aspects"])]
        for row in read_json_lines(outputs.captions)
    ]
    # The format of log_table, which itself would append the rows again on a retry.
    table = {"columns": ["id", "caption", "references", "aspects"], "data": rows[:CAPTIONS_IN_TABLE]}
    run.client.log_text(run.id, json.dumps(table, ensure_ascii=False), "captions.json")
    run.tag({"mlflow.loggedArtifacts": json.dumps([{"path": "captions.json", "type": "table"}])})
    run.client.log_artifacts(run.id, str(outputs.model), "model")
    if run.client.get_run(run.id).info.status != "FINISHED":
        run.client.set_terminated(run.id)
