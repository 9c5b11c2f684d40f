"""The matrix's cells side by side on one Ray cluster. A failed cell stops no other."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

from prefect import flow

from flows.stages import exclusive_workspace, preparation, reproduce, stop_stages
from poet.errors import PoetError
from poet.files import write_text
from poet.workspace.layout import Cell, Workspace


@flow(name="poet")
def matrix(cells_at_once: int | None = None) -> None:
    """Train and score every cell that is out of date, then report and publish those that exist.

    Args:
        cells_at_once: By default, as many as the cluster has room for.
    """
    from poet.cluster.connection import ray_cluster

    with exclusive_workspace() as workspace, ray_cluster() as cluster:
        env = {"RAY_ADDRESS": cluster.address}
        for stage in preparation(workspace):
            reproduce(workspace, stage, env)
        settings = workspace.settings
        slots = cells_at_once or cluster.room_for(settings.train.workers, settings.cluster.gpu_per_cell)
        env["OMP_NUM_THREADS"] = str(max(1, (os.cpu_count() or 1) // slots))  # scoring runs on this machine
        with ThreadPoolExecutor(slots) as pool:
            try:
                runs = {cell: pool.submit(copy_context().run, _run, workspace, cell, env) for cell in workspace.cells()}
                failed = [str(cell) for cell, run in runs.items() if not run.result()]
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
                stop_stages()
        for folder in ("models", "reports/cells"):  # the report depends on them even if every cell failed
            (workspace.root / folder).mkdir(parents=True, exist_ok=True)
        for stage in ("report", "publish"):
            reproduce(workspace, stage)
    if failed:
        raise PoetError(f"{len(failed)} of {len(runs)} cells failed: {', '.join(failed)}; see reports/report.html")


def _run(workspace: Workspace, cell: Cell, env: dict[str, str]) -> bool:
    failure = workspace.outputs(cell).failure
    failure.unlink(missing_ok=True)
    try:
        for stage in ("train", "evaluate"):
            reproduce(workspace, cell.stage(stage), env)
    except PoetError as error:
        write_text(failure, str(error))
        return False
    return True
