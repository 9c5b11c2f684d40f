"""The matrix's cells side by side on one Ray cluster. A failed cell stops no other."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Annotated

from prefect import flow
from pydantic import Field

from flows.parameters import Epochs, OtherSettings, overrides
from flows.runs import Run, in_turn
from flows.stages import preparation, reproduce, stop_stages
from poet.errors import PoetError
from poet.evaluation.records import Cell
from poet.utils.files import write_text
from poet.workspace.layout import Workspace


@flow(name="poet")
def matrix(
    models: Annotated[list[str] | None, Field(description="Models: those of params.yaml, such as poet and hrl")] = None,
    seeds: Annotated[list[int] | None, Field(description="Seeds")] = None,
    epochs: Epochs = None,
    settings: OtherSettings = None,
    cells_at_once: Annotated[int | None, Field(ge=1, description="Cells at once: by default, as many as fit")] = None,
) -> None:
    """Train and score cells side by side, then report and publish. Values given here apply to this run alone."""
    from poet.cluster import CELLS_AT_ONCE
    from poet.cluster.connection import ray_cluster

    changes = overrides({"matrix.models": models, "matrix.seeds": seeds, "train.epochs": epochs}, settings)
    with in_turn(changes) as run, ray_cluster() as cluster:
        workspace, env = run.workspace, cluster.environment()
        for stage in preparation(workspace):
            reproduce(workspace, stage, env)
        slots = cells_at_once or cluster.room_for(
            workspace.settings.train.workers, workspace.settings.cluster.gpu_per_cell
        )
        slots = min(slots, len(workspace.cells()))
        env[CELLS_AT_ONCE] = str(slots)
        env["OMP_NUM_THREADS"] = str(max(1, (os.cpu_count() or 1) // slots))  # scoring runs on this machine
        with ThreadPoolExecutor(slots) as pool:
            try:
                cells = {
                    cell: pool.submit(copy_context().run, _run, workspace, cell, env) for cell in workspace.cells()
                }
                failed = {str(cell): cause for cell, outcome in cells.items() if (cause := outcome.result())}
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
                stop_stages()
        try:
            _report(run)
        except PoetError as error:
            if not failed:
                raise
            run.summary.say(str(error))  # the cells' failure is the likelier cause, and so goes first
        if failed:
            headline = f"{len(failed)} of {len(cells)} cells failed: {', '.join(failed)}"
            raise PoetError("\n".join([headline, *failed.values()]))


def _run(workspace: Workspace, cell: Cell, env: dict[str, str]) -> str:
    """Gives the cause of the cell's failure, or "" if it finished."""
    failure = workspace.outputs(cell).failure
    failure.unlink(missing_ok=True)
    try:
        for stage in ("train", "evaluate"):
            reproduce(workspace, cell.stage(stage), env)
    except PoetError as error:
        write_text(failure, str(error))
        return str(error).splitlines()[0]
    return ""


def _report(run: Run) -> None:
    for folder in ("models", "reports/cells"):  # the report depends on them even if every cell failed
        (run.workspace.root / folder).mkdir(parents=True, exist_ok=True)
    for stage in ("report", "publish"):
        reproduce(run.workspace, stage)
    run.summary.add_data(run.workspace)
    run.summary.add_cells(run.workspace)
