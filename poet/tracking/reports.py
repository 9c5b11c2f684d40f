"""What spans models goes to an experiment of its own, so that a data set's runs stay comparable."""

from collections.abc import Iterator
from contextlib import contextmanager

from mlflow import MlflowClient

from poet.files import digest, file_digest
from poet.reporting.ratings import Ratings
from poet.tracking.store import connect, experiment_id, runs_with_key
from poet.workspace.layout import Workspace
from poet.workspace.provenance import git_tags

EXPERIMENT = "Reports and ratings"


@contextmanager
def _run(workspace: Workspace, name: str, key: str) -> Iterator[tuple[MlflowClient, str]]:
    client = connect(workspace)
    experiment = experiment_id(client, workspace, EXPERIMENT)
    tags = git_tags(workspace.root) | {"poet.key": key}
    run, *_ = runs_with_key(client, experiment, key) or [client.create_run(experiment, tags=tags, run_name=name)]
    yield client, run.info.run_id
    client.set_terminated(run.info.run_id)


def log_report(workspace: Workspace) -> None:
    name = f"report on {', '.join(workspace.settings.matrix.datasets)}"
    with _run(workspace, name, file_digest(workspace.report)) as (client, run_id):
        for path in (workspace.report, workspace.results, workspace.comparison):
            client.log_artifact(run_id, str(path))


def log_ratings(workspace: Workspace, ratings: Ratings) -> None:
    with _run(workspace, f"ratings on {ratings.dataset}", digest(vars(ratings))) as (client, run_id):
        client.log_param(run_id, "sheets", ratings.sheets)
        for model, means in ratings.means.items():
            for criterion, mean in means.items():
                client.log_metric(run_id, f"{criterion}/{model}", mean)
        for criterion, alpha in ratings.agreement.items():
            if alpha is not None:
                client.log_metric(run_id, f"agreement/{criterion}", alpha)
