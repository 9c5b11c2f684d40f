"""What spans models goes to an experiment of its own, so that a data set's runs stay comparable."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from mlflow import MlflowClient

from poet.files import digest, file_digest
from poet.tracking.store import connect, experiment_id, reaching_mlflow, runs_with_key
from poet.workspace.layout import Workspace
from poet.workspace.provenance import git_tags

if TYPE_CHECKING:
    from poet.reporting.ratings import Ratings

EXPERIMENT = "Reports and ratings"


@contextmanager
def _run(
    workspace: Workspace, name: str, key: str, place: str = EXPERIMENT, status: str = "FINISHED"
) -> Iterator[tuple[MlflowClient, str]]:
    client = connect(workspace)
    experiment = experiment_id(client, workspace, place)
    tags = git_tags(workspace.root) | {"poet.key": key}
    run, *_ = runs_with_key(client, experiment, key) or [client.create_run(experiment, tags=tags, run_name=name)]
    yield client, run.info.run_id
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
