"""The whole pipeline, a stage at a time."""

from prefect import flow

from flows.stages import exclusive_workspace, preparation, reproduce


@flow(name="poet")
def pipeline() -> None:
    """Filter by traffic, extract features, train, evaluate and publish: what `dvc repro` does."""
    with exclusive_workspace() as workspace:
        cells = [cell.stage(name) for cell in workspace.cells() for name in ("train", "evaluate")]
        for stage in (*preparation(workspace), *cells, "report", "publish"):
            reproduce(workspace, stage)
