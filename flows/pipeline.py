"""Flows that run the pipeline, or its start, a stage at a time."""

from typing import Annotated

from prefect import flow
from pydantic import Field

from flows.parameters import Epochs, LearningRate, OtherSettings, collect_overrides
from flows.runs import Run, exclusive_run
from flows.stages import CELL_STAGES, FINAL_STAGES, preparation_stages, reproduce
from poet.tracking.reviews import take_reviews
from poet.workspace.columns import catalog_update


@flow(name="poet")
def pipeline() -> None:
    """Filter by traffic, extract features, train, evaluate and publish: what `dvc repro` does."""
    with exclusive_run() as run:
        _reproduce_all(run)


@flow(name="poet")
def curate(
    min_pv: Annotated[int | None, Field(ge=0, description="Page views above: filter.min_pv")] = None,
    min_ctr: Annotated[
        float | None, Field(ge=0, lt=1, description="Click-through rate above: filter.min_ctr; 0.05 is 5%")
    ] = None,
) -> None:
    """Read the catalogue, filter it by traffic and split it. Values given here apply to this run alone."""
    overrides = collect_overrides({"filter.min_pv": min_pv, "filter.min_ctr": min_ctr})
    with exclusive_run(overrides) as run:
        for stage in preparation_stages(run.workspace, until="curate"):
            reproduce(run.workspace, stage)
        run.summary.add_data(run.workspace, extracted=False)


@flow(name="poet")
def extract(
    frames: Annotated[int | None, Field(ge=1, le=256, description="Frames for each video: vision.frames")] = None,
    size: Annotated[int | None, Field(ge=32, le=1024, description="Frame size: vision.size, in pixels")] = None,
    backbone: Annotated[str | None, Field(description="Backbone: vision.backbone: a hub name or a folder")] = None,
) -> None:
    """Curate, then extract the features that the cache lacks. Values given here apply to this run alone."""
    overrides = collect_overrides({"vision.frames": frames, "vision.size": size, "vision.backbone": backbone})
    with exclusive_run(overrides) as run:
        for stage in preparation_stages(run.workspace, until="features"):
            reproduce(run.workspace, stage)
        run.summary.add_data(run.workspace)


@flow(name="poet")
def train(
    model: Annotated[str | None, Field(description="Model: one of params.yaml, such as poet or hrl")] = None,
    seed: Annotated[int | None, Field(description="Seed", ge=0)] = None,
    epochs: Epochs = None,
    learning_rate: LearningRate = None,
    settings: OtherSettings = None,
) -> None:
    """Train and score one model, or by default those of params.yaml. Values given here apply to this run alone."""
    named = {
        "matrix.models": [model] if model else None,
        "matrix.seeds": None if seed is None else [seed],
        "train.epochs": epochs,
        "train.lr": learning_rate,
    }
    with exclusive_run(collect_overrides(named, settings)) as run:
        run.override_entries(epochs=epochs, lr=learning_rate)
        _reproduce_all(run)


@flow(name="poet")
def refresh() -> None:
    """Take in new rows and traffic, extract only new media, retrain, and move `champion` if the new model wins."""
    with exclusive_run() as run:
        settings = run.workspace.settings
        catalogs = dict.fromkeys(settings.datasets_sharing(name)[0] for name in settings.matrix.datasets)
        for name in catalogs:
            dataset = settings.datasets[name]
            if not (dataset.source or (dataset.traffic and dataset.traffic.source)):
                run.summary.add_text(f"{name} has no `source` in params.yaml, so only data/raw/{name} is read.")
                continue
            for note in catalog_update(run.workspace, name).take_export():
                run.summary.add_text(note)
        for name in catalogs:
            for note in take_reviews(run.workspace, name):
                run.summary.add_text(note)
        _reproduce_all(run)


def _reproduce_all(run: Run) -> None:
    workspace = run.workspace
    cell_stages = [cell.stage(name) for cell in workspace.cells() for name in CELL_STAGES]
    for stage in (*preparation_stages(workspace), *cell_stages, *FINAL_STAGES):
        reproduce(workspace, stage)
    run.summary.add_data(workspace)
    run.summary.add_cells(workspace)
