"""What spans models goes to an experiment of its own, so that a data set's runs stay comparable."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from mlflow import MlflowClient

from poet.files import digest, file_digest
from poet.tracking.location import FLOW_RUN_VARIABLE
from poet.tracking.store import connect, experiment_id, reaching_mlflow, runs_with_key
from poet.workspace.layout import Workspace
from poet.workspace.provenance import git_tags

if TYPE_CHECKING:
    from poet.reporting.ratings import Ratings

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
