"""The matrix's cells side by side on one Ray cluster. A failed cell stops no other."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TYPE_CHECKING, Annotated

from prefect import flow
from pydantic import Field

from flows.parameters import Epochs, OtherSettings, collect_overrides
from flows.runs import Run, exclusive_run
from flows.stages import CELL_STAGES, final_stages, preparation_stages, reproduce, stop_stages
from poet.errors import PoetError
from poet.evaluation.records import Cell
from poet.utils.files import write_text
from poet.workspace.layout import Workspace

if TYPE_CHECKING:
    from poet.cluster.connection import RayCluster

FIELDS = {"matrix.models": "models", "matrix.seeds": "seeds"}


@flow(name="poet")
def matrix(
    models: Annotated[list[str] | None, Field(description="Models: those of params.yaml, such as poet and hrl")] = None,
    seeds: Annotated[list[int] | None, Field(description="Seeds")] = None,
    epochs: Epochs = None,
    settings: OtherSettings = "",
    cells_at_once: Annotated[int | None, Field(ge=1, description="Cells at once: by default, as many as fit")] = None,
) -> None:
    """Train and score cells side by side, then report and publish. Values given here apply to this run alone."""
    from poet.cluster.connection import ray_cluster

    overrides = collect_overrides({"matrix.models": models, "matrix.seeds": seeds, "train.epochs": epochs}, settings)
    with exclusive_run(overrides, FIELDS) as run, ray_cluster() as cluster:
        run.override_entries(epochs=epochs)
        workspace = run.workspace
        for stage in preparation_stages(workspace):
            reproduce(workspace, stage, cluster.environment())
        failures = _run_cells(workspace, cluster, count_slots(workspace, cluster, cells_at_once))
        try:
            _report(run)
        except PoetError as error:
            if not failures:
                raise
            run.summary.add_text(str(error))  # the cells' failure is the likelier cause, and so goes first
        if failures:
            headline = f"{len(failures)} of {len(workspace.cells())} cells failed: {', '.join(failures)}"
            raise PoetError("\n".join([headline, *failures.values()]))


def count_slots(workspace: Workspace, cluster: "RayCluster", wanted: int | None = None) -> int:
    """Return how many cells run at once: `wanted`, or as many as fit of the cells that have the most workers."""
    settings = workspace.settings
    workers = {settings.train_for(model).workers for model in settings.matrix.models}
    fitting = min(cluster.max_concurrent_cells(count, settings.cluster.gpu_per_cell) for count in workers)
    return min(wanted or fitting, len(workspace.cells()))


def _run_cells(workspace: Workspace, cluster: "RayCluster", slots: int) -> dict[str, str]:
    """Run every cell, `slots` at a time, and return the cause for each one that failed."""
    from poet.cluster import CELLS_AT_ONCE_VARIABLE

    env = cluster.environment()
    env[CELLS_AT_ONCE_VARIABLE] = str(slots)
    env["OMP_NUM_THREADS"] = str(max(1, (os.cpu_count() or 1) // slots))  # scoring runs on this machine
    cells = workspace.cells()
    with ThreadPoolExecutor(slots) as pool:
        try:
            futures = [pool.submit(copy_context().run, _run_cell, workspace, cell, env) for cell in cells]
            causes = [future.result() for future in futures]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            stop_stages()
    return {str(cell): cause for cell, cause in zip(cells, causes, strict=True) if cause}


def _run_cell(workspace: Workspace, cell: Cell, env: dict[str, str]) -> str:
    """Train and score a cell. Return the cause of its failure, or "" if it finished."""
    failure = workspace.outputs(cell).failure
    failure.unlink(missing_ok=True)
    try:
        for stage in CELL_STAGES:
            reproduce(workspace, cell.stage(stage), env)
    except PoetError as error:
        write_text(failure, str(error))
        return str(error).splitlines()[0]
    return ""


def _report(run: Run) -> None:
    for folder in ("models", "reports/cells"):  # the report depends on them even if every cell failed
        (run.workspace.root / folder).mkdir(parents=True, exist_ok=True)
    for stage in final_stages(run.workspace):
        reproduce(run.workspace, stage)
    run.summary.add_data(run.workspace)
    run.summary.add_cells(run.workspace)
