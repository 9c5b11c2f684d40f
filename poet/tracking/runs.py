"""A cell's MLflow run. It is found by a hash, so a resumed or repeated stage continues the same run."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any

from mlflow.entities import Dataset, DatasetInput, Metric, Param, RunTag

from poet.card import WEIGHTS_FILE
from poet.errors import PoetError
from poet.files import digest, file_digest, read_json, read_json_lines
from poet.tracking.reports import flow_run_tags
from poet.tracking.store import connect, experiment_id, reaching_mlflow, runs_with_key
from poet.workspace.layout import Cell, Workspace
from poet.workspace.provenance import data_hashes, git_tags
from poet.workspace.records import About, FinishedCell

CAPTIONS_IN_TABLE = 1000
SECONDS_TO_FLUSH = 8
WEIGHTS_TAG = "poet.weights"


class CellRun:
    def __init__(
        self, workspace: Workspace, cell: Cell, identity: str, params: Mapping[str, Any], weights: str = ""
    ) -> None:
        """Training the same cell again can give other weights, so a run with results is kept for its own `weights`."""
        self.client, search = connect(workspace), workspace.settings.search.model_dump()
        synthetic = About.load(workspace.data(cell.dataset).about).synthetic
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
        weights = file_digest(workspace.outputs(done.cell).model / WEIGHTS_FILE)
        run = CellRun(workspace, done.cell, done.training.identity, done.training.params, weights)
        run_ids[done.cell], result = (run.experiment, run.id), results[done.cell]
        if run.tags.get("poet.published") != (state := digest(result["metrics"])):
            _log_outputs(run, workspace, done, result, hashes)
            run.tag({"poet.published": state, WEIGHTS_TAG: weights})
    return run_ids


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
