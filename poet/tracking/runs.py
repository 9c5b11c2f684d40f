"""The MLflow runs of cells, reports, ratings and flows.

Each run is found by a hash, so a resumed or repeated stage continues the same run. What spans models goes to an
experiment of its own, so that a data set's runs stay comparable.
"""

import json
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING, Any, NamedTuple

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Metric, Param, RunTag

from poet.errors import PoetError
from poet.evaluation.details import read_guarded
from poet.evaluation.records import Cell, DatasetInfo, FinishedCell
from poet.models.config import WEIGHTS_FILE
from poet.tracking.location import FLOW_RUN_VARIABLE, SYNTHETIC_SUFFIX
from poet.tracking.origin import Trial, prefect_tags
from poet.tracking.store import KEY_TAG, connect, experiment_id, runs_with_key, translate_mlflow_errors
from poet.utils.files import digest, file_digest, folder_digest, read_json, read_json_lines
from poet.workspace.git import data_hashes, git_tags
from poet.workspace.layout import CellPaths, Workspace

if TYPE_CHECKING:
    from poet.evaluation.ratings import Ratings

REPORTS_EXPERIMENT = "Reports and ratings"
FLOWS_EXPERIMENT = "Flow runs"
FLOW_RUN_TAG = "poet.flow_run"
WEIGHTS_TAG = "poet.weights"
PUBLISHED_TAG = "poet.published"
CAPTIONS_TABLE = "captions.json"
CAPTIONS_IN_TABLE = 1000
SECONDS_TO_FLUSH = 8

EpochLogger = Callable[[int, Mapping[str, float]], None]


class RunRef(NamedTuple):
    """The two ids that a link to a run needs."""

    experiment_id: str
    run_id: str


class CellRun:
    """A cell's run, found or created. One run is one training scored in one way: a new beam width gets its own.

    Training the same cell again can give other weights, so a run with results is found only for its own `weights`.
    """

    def __init__(
        self, workspace: Workspace, cell: Cell, identity: str, params: Mapping[str, Any], weights: str = ""
    ) -> None:
        self.client = connect(workspace)
        is_synthetic = DatasetInfo.load(workspace.data(cell.dataset).about).synthetic
        suffix = SYNTHETIC_SUFFIX if is_synthetic else ""
        self.experiment_id = experiment_id(self.client, workspace, cell.dataset + suffix)
        search = workspace.settings.search.model_dump()
        key = digest(identity, search, file_digest(workspace.fingerprint("evaluate")))

        for run in runs_with_key(self.client, self.experiment_id, key):
            if run.data.tags.get(WEIGHTS_TAG, weights) == weights:
                self.id = run.info.run_id
                self.tags = run.data.tags
                self.set_tags(_flow_run_tags())
                return

        trial = Trial.of(workspace)
        run_name, self.tags = _name_and_tags(
            workspace, f"{cell.model} seed {cell.seed}{suffix}", trial and trial.for_model(cell.model)
        )
        self.tags |= {name: str(value) for name, value in vars(cell).items()}
        self.tags |= {KEY_TAG: key, "poet.cell": identity, "synthetic": str(is_synthetic).lower()}
        if drafts_note := DatasetInfo.load(workspace.data(cell.dataset).about).drafts_note:
            self.tags["model_written"] = drafts_note
        self.id = self.client.create_run(self.experiment_id, tags=self.tags, run_name=run_name).info.run_id
        log_params(self.client, self.id, dict(params) | _prefixed("search.", search))

    def log_metrics(self, by_step: Mapping[int, Mapping[str, float]]) -> None:
        log_metrics(self.client, self.id, by_step)

    def set_tags(self, tags: Mapping[str, str]) -> None:
        self.client.log_batch(self.id, tags=[RunTag(name, value) for name, value in tags.items()])

    def logged_epochs(self) -> set[int]:
        return {point.step for point in self.client.get_metric_history(self.id, "seconds")}


@contextmanager
def live_run(workspace: Workspace, cell: Cell, identity: str, params: Mapping[str, Any]) -> Iterator[EpochLogger]:
    """Open a cell's run for training, and yield a function that logs an epoch.

    Logging happens on another thread, so training never waits for it. `publish` makes up for what is lost.
    """
    with translate_mlflow_errors():
        run = CellRun(workspace, cell, identity, params)
        logged = run.logged_epochs()
        run.client.update_run(run.id, "RUNNING")
    backlog: SimpleQueue[Callable[[], object] | None] = SimpleQueue()

    def drain() -> None:
        for call in iter(backlog.get, None):
            with suppress(PoetError), translate_mlflow_errors():
                call()

    def log_epoch(epoch: int, metrics: Mapping[str, float]) -> None:
        if epoch not in logged:
            backlog.put(partial(run.log_metrics, {epoch: metrics}))
            logged.add(epoch)

    thread = Thread(target=drain, daemon=True)
    thread.start()
    status = "FAILED"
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


def complete_runs(workspace: Workspace, dataset: str, cells: list[FinishedCell]) -> dict[Cell, RunRef]:
    """Log whatever each cell's run lacks, creating the run if need be, and return the runs."""
    hashes = data_hashes(workspace.root, dataset)
    results = {Cell(row["dataset"], row["model"], row["seed"]): row for row in read_json(workspace.results)}
    refs = {}
    for done in cells:
        weights = _weights_digest(workspace.outputs(done.cell).model)
        run = CellRun(workspace, done.cell, done.training.identity, done.training.params, weights)
        refs[done.cell] = RunRef(run.experiment_id, run.id)
        result = results[done.cell]
        state = digest(result["metrics"])
        if run.tags.get(PUBLISHED_TAG) == state:
            continue
        _log_scores(run, done, result)
        _log_risk_coverage(run, result.get("risk_coverage", []))  # release 0.4.0 wrote none
        _log_data(run, dataset, hashes)
        _log_captions(run, workspace.outputs(done.cell))
        run.client.log_artifacts(run.id, str(workspace.outputs(done.cell).model), "model")
        if run.client.get_run(run.id).info.status != "FINISHED":
            run.client.set_terminated(run.id)
        run.set_tags({PUBLISHED_TAG: state, WEIGHTS_TAG: weights})
    return refs


def log_report(workspace: Workspace) -> RunRef:
    """Log the report and the files behind it, and return their run."""
    name = f"report on {', '.join(workspace.settings.matrix.datasets)}"
    with keyed_run(workspace, name, file_digest(workspace.report)) as (client, ref):
        for path in (workspace.report, workspace.results, workspace.comparison):
            client.log_artifact(ref.run_id, str(path))
    return ref


def log_ratings(workspace: Workspace, ratings: "Ratings") -> None:
    """Log each model's mean ratings, and how well the raters agree."""
    with keyed_run(workspace, f"ratings on {ratings.dataset}", digest(vars(ratings))) as (client, ref):
        client.log_param(ref.run_id, "sheets", ratings.sheets)
        figures = {f"agreement/{name}": alpha for name, alpha in ratings.agreement.items() if alpha is not None}
        for model, means in ratings.means.items():
            figures |= {f"{criterion}/{model}": mean for criterion, mean in means.items()}
        log_metrics(client, ref.run_id, {0: figures})


def log_review(workspace: Workspace, dataset: str, model: str, figures: Mapping[str, float]) -> None:
    """Log what reviewers made of the drafts of a model that has no run of its own."""
    with keyed_run(workspace, f"review of {model} on {dataset}", digest("review", dataset, model)) as (client, ref):
        log_metrics(client, ref.run_id, {0: figures})


def log_flow_run(
    workspace: Workspace,
    name: str,
    key: str,
    params: Mapping[str, Any],
    metrics: Mapping[str, float],
    tags: Mapping[str, str],
    status: str,
) -> RunRef:
    """Log a flow run's parameters and figures, and return its MLflow run, which ends with this status."""
    with translate_mlflow_errors(), keyed_run(workspace, name, key, FLOWS_EXPERIMENT, status) as (client, ref):
        client.log_batch(ref.run_id, tags=[RunTag(tag, value) for tag, value in tags.items()])
        log_params(client, ref.run_id, params)
        log_metrics(client, ref.run_id, {0: metrics})
    return ref


def end_runs_of_flow(workspace: Workspace, flow_run: str, status: str) -> None:
    """Give this status to the runs that the flow's stages left running."""
    with translate_mlflow_errors():
        client = connect(workspace)
        experiments = [experiment.experiment_id for experiment in client.search_experiments()]
        for run in client.search_runs(experiments, f"tags.`{FLOW_RUN_TAG}` = '{flow_run}' and status = 'RUNNING'"):
            client.set_terminated(run.info.run_id, status)


@contextmanager
def keyed_run(
    workspace: Workspace, name: str, key: str, experiment_name: str = REPORTS_EXPERIMENT, status: str = "FINISHED"
) -> Iterator[tuple[MlflowClient, RunRef]]:
    """Yield the newest run with this key, or a new one. It ends with `status`, or as failed on an error."""
    client = connect(workspace)
    experiment = experiment_id(client, workspace, experiment_name)
    run_id = find_or_create_run(client, workspace, experiment, name, key)
    try:
        yield client, RunRef(experiment, run_id)
    except BaseException as error:
        client.set_terminated(run_id, "FAILED" if isinstance(error, Exception) else "KILLED")
        raise
    client.set_terminated(run_id, status)


def find_or_create_run(client: MlflowClient, workspace: Workspace, experiment: str, name: str, key: str) -> str:
    """Return the id of the experiment's newest run with this key, or of a new one."""
    if existing := runs_with_key(client, experiment, key):
        return existing[0].info.run_id
    name, tags = _name_and_tags(workspace, name, Trial.of(workspace))
    return client.create_run(experiment, tags=tags | {KEY_TAG: key}, run_name=name).info.run_id


def log_params(client: MlflowClient, run_id: str, params: Mapping[str, Any]) -> None:
    client.log_batch(run_id, params=[Param(name, str(value)) for name, value in params.items()])


def log_metrics(client: MlflowClient, run_id: str, by_step: Mapping[int, Mapping[str, float]]) -> None:
    now_ms = int(1000 * time.time())
    metrics = [Metric(name, value, now_ms, step) for step, row in by_step.items() for name, value in row.items()]
    client.log_batch(run_id, metrics)


def _name_and_tags(workspace: Workspace, name: str, trial: Trial | None) -> tuple[str, dict[str, str]]:
    """Return a new run's name and tags, which say where it came from. A run that is found again keeps its own."""
    tags = git_tags(workspace.root) | _flow_run_tags() | prefect_tags()
    return (trial.name_run(name), tags | trial.tags()) if trial else (name, tags)


def _flow_run_tags() -> dict[str, str]:
    """Return the tag by which a flow finds the runs of a stage that was killed. It is empty outside a flow."""
    flow_run = os.environ.get(FLOW_RUN_VARIABLE)
    return {FLOW_RUN_TAG: flow_run} if flow_run else {}


def _weights_digest(folder: Path) -> str:
    """Return a hash of the weights, or of the whole folder for a family that keeps them under other names."""
    return file_digest(folder / WEIGHTS_FILE) if (folder / WEIGHTS_FILE).exists() else folder_digest(folder)


def _log_scores(run: CellRun, done: FinishedCell, result: dict[str, Any]) -> None:
    logged = run.logged_epochs()
    run.log_metrics({epoch: row for epoch, row in enumerate(done.training.history, 1) if epoch not in logged})
    scores = _prefixed("test/", result["metrics"])
    scores |= _prefixed("val_beam/", done.evaluation.val)
    scores |= _prefixed("val_guarded/", done.evaluation.guarded_val)
    run.log_metrics({0: scores | done.costs() | {"best_epoch": done.training.best_epoch}})
    run.set_tags({"selected_on": done.training.selected_on} | _prefixed("not_computed.", result["not_computed"]))


def _log_risk_coverage(run: CellRun, curve: list[dict[str, float]]) -> None:
    """Log the curve as two metrics whose step is the percentage of captions accepted."""
    by_step = {
        math.ceil(point["accepted"]): {"wrong": point["wrong"], "confidence": point["confidence"]} for point in curve
    }
    run.log_metrics({step: _prefixed("risk_coverage/", values) for step, values in by_step.items()})


def _log_data(run: CellRun, dataset: str, hashes: dict[str, str]) -> None:
    run.set_tags(_prefixed("dvc.", hashes))
    source = json.dumps({"uri": f"data/raw/{dataset}"})
    run.client.log_inputs(run.id, [DatasetInput(Dataset(dataset, hashes["raw"], "local", source))])


def _log_captions(run: CellRun, outputs: CellPaths) -> None:
    """Log a table in the format of `log_table`, which itself would append the rows again on a retry."""
    rows = [
        [row["id"], row["caption"], " | ".join(row["references"]), " | ".join(row["aspects"])]
        for row in islice(read_json_lines(outputs.captions), CAPTIONS_IN_TABLE)
    ]
    columns = ["id", "caption", "references", "aspects"]
    if guarded_rows := list(islice(read_guarded(outputs.guarded), CAPTIONS_IN_TABLE)):
        columns += ["guarded caption", "confidence", "doubts"]
        for row, guarded in zip(rows, guarded_rows, strict=True):
            doubts = " | ".join(f"{doubt['text']}: {doubt['reason']}" for doubt in guarded["doubts"])
            row.extend([guarded["caption"], guarded["confidence"], doubts])
    table = {"columns": columns, "data": rows}
    run.client.log_text(run.id, json.dumps(table, ensure_ascii=False), CAPTIONS_TABLE)
    run.set_tags({"mlflow.loggedArtifacts": json.dumps([{"path": CAPTIONS_TABLE, "type": "table"}])})


def _prefixed(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {prefix + name: value for name, value in values.items()}
