"""Logs what reviewers made of each model's drafts: the shares accepted unchanged, edited and rejected."""

import logging
from collections import Counter
from pathlib import Path

from ruamel.yaml import YAML

from poet.errors import PoetError
from poet.review.database import has_database, open_database, review_folder
from poet.review.learning import learn_from_reviews
from poet.review.outcomes import counts_by_model
from poet.review.schema import DECIDED, Status
from poet.tracking.location import tracking_uri
from poet.utils.files import digest, folder_digest, write_text
from poet.workspace.layout import Workspace

LOGGED_MODEL = "models:/"  # followed by MLflow's id of a model, which each registered version has


def model_name(folder: Path, given: str | None) -> str:
    """Return the name under which a model's drafts are counted. Unlike an alias, it never comes to mean another."""
    description = folder.parent.parent / "MLmodel"  # MLflow has the folder as MODEL/artifacts/captioner
    if description.exists() and (model_id := YAML(typ="safe").load(description).get("model_id")):
        return f"{LOGGED_MODEL}{model_id}"
    return f"{(given or folder.name)[-100:]} ({folder_digest(folder)[:8]})"


def take_reviews(workspace: Workspace, dataset: str) -> list[str]:
    """Bring a data set's reviews into its training data and into MLflow, and return lines for the user."""
    notes = learn_from_reviews(workspace, dataset)
    log_reviews(workspace, dataset)
    return notes


def log_reviews(workspace: Workspace, dataset: str) -> None:
    """Log each model's shares, if they have changed. An outage is only noted, as the next call makes up for it."""
    try:
        if has_database(workspace):
            _log_changes(workspace, dataset)
    except PoetError as error:
        logging.getLogger("poet").warning("The reviews' shares will be logged later: %s", error)


def _log_changes(workspace: Workspace, dataset: str) -> None:
    with open_database(workspace, dataset) as database:
        counts = counts_by_model(database)
    for model, own in counts.items():
        # Importing MLflow takes seconds, which this mark saves.
        mark = review_folder(workspace) / "logged" / digest(tracking_uri(workspace), dataset, model)
        if own.total() or mark.exists():
            figures = _figures(own)
            if not mark.exists() or mark.read_text() != digest(figures):
                _log_figures(workspace, dataset, model, figures)
                write_text(mark, digest(figures))


def _figures(counts: Counter[Status]) -> dict[str, float]:
    shares = {f"review/{status}": counts[status] / (counts.total() or 1) for status in DECIDED}
    return shares | {"review/decided": counts.total()}


def _log_figures(workspace: Workspace, dataset: str, model: str, figures: dict[str, float]) -> None:
    """A registered version gets them as tags, and as metrics of its run. Any other model gets a run for them."""
    from poet.tracking.registry import Registry
    from poet.tracking.runs import log_review
    from poet.tracking.store import connect, translate_mlflow_errors

    with translate_mlflow_errors():
        client = connect(workspace)
        registry = Registry(workspace, dataset)
        version = registry.version_of(model)
        if version:
            for name, value in figures.items():
                client.set_model_version_tag(version.name, version.version, name, f"{round(value, 4):g}")
        if version and registry.has_active_run(version):
            for name, value in figures.items():
                client.log_metric(version.run_id, name, value, model_id=model.removeprefix(LOGGED_MODEL))
        else:
            log_review(workspace, dataset, version.uri if version else model, figures)
