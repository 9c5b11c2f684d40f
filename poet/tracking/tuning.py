"""The MLflow run of a search, with a nested run for each trial. A resumed search continues the same runs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mlflow import MlflowClient
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from poet.tracking.runs import RunRef, find_or_create_run, keyed_run, log_metrics, log_params
from poet.tracking.store import connect, experiment_id, translate_mlflow_errors
from poet.utils.files import digest
from poet.workspace.layout import Workspace

TUNING_EXPERIMENT = "Tuning"


class SearchRuns:
    def __init__(self, workspace: Workspace, client: MlflowClient, parent: RunRef) -> None:
        self.workspace = workspace
        self.client = client
        self.parent = parent
        self.open_trials: dict[str, str] = {}  # each run's id, by the trial's identity

    def trial(self, name: str, identity: str, params: Mapping[str, Any]) -> str:
        """Return the id of a trial's run, which is opened when it is first asked for."""
        if identity not in self.open_trials:
            key = digest(self.parent.run_id, identity)
            run = find_or_create_run(self.client, self.workspace, self.parent.experiment_id, name, key)
            self.client.set_tag(run, MLFLOW_PARENT_RUN_ID, self.parent.run_id)
            self.client.update_run(run, "RUNNING")
            log_params(self.client, run, params)
            self.open_trials[identity] = run
        return self.open_trials[identity]

    def log_epoch(self, run: str, epoch: int, metrics: Mapping[str, float]) -> None:
        if all(point.step != epoch for point in self.client.get_metric_history(run, "seconds")):
            log_metrics(self.client, run, {epoch: metrics})

    def end_trial(self, run: str, outcome: str, best: Mapping[str, float], error: str) -> None:
        self._log_best(run, best)
        self.client.set_tag(run, "outcome", f"{outcome}: {error}" if error else outcome)
        self.client.set_terminated(run, "FAILED" if error else "FINISHED")

    def log_winner(self, settings: str, best: Mapping[str, float]) -> None:
        self._log_best(self.parent.run_id, best)
        self.client.set_tag(self.parent.run_id, "winner", settings)

    def kill_unfinished(self) -> None:
        for run in self.open_trials.values():
            if self.client.get_run(run).info.status == "RUNNING":
                self.client.set_terminated(run, "KILLED")

    def _log_best(self, run: str, best: Mapping[str, float]) -> None:
        scores = {f"best/{name}": value for name, value in best.items() if name.startswith("val/")}
        log_metrics(self.client, run, {0: scores})


@contextmanager
def search_runs(workspace: Workspace, name: str, key: str, params: Mapping[str, Any]) -> Iterator[SearchRuns]:
    """Open a search's run for the length of the block."""
    with translate_mlflow_errors(), keyed_run(workspace, name, key, TUNING_EXPERIMENT) as (client, parent):
        client.update_run(parent.run_id, "RUNNING")
        log_params(client, parent.run_id, params)
        runs = SearchRuns(workspace, client, parent)
        try:
            yield runs
        finally:
            runs.kill_unfinished()


def tuning_experiment(workspace: Workspace) -> str:
    """Return the id of the experiment that holds the searches."""
    with translate_mlflow_errors():
        return experiment_id(connect(workspace), workspace, TUNING_EXPERIMENT)
