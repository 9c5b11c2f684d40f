"""One DVC stage as one Prefect task."""

import os
import subprocess
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from filelock import FileLock, Timeout
from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from poet.errors import PoetError
from poet.processes import child, stop_group
from poet.workspace.layout import Workspace

DATASET_STAGES = ("curate", "text", "part_media", "parts", "features")
LINES_IN_ERROR = 12

_running: set["subprocess.Popen[str]"] = set()


def preparation(workspace: Workspace) -> list[str]:
    """The stages that come before any training, in order."""
    stages = ["fingerprint"]
    for name in workspace.settings.matrix.datasets:
        if name in workspace.settings.rendered:
            stages.append(f"render@{name}")
        elif (workspace.root / (tracked := f"data/raw/{name}.dvc")).exists():
            stages.append(tracked)
        stages += [f"{stage}@{name}" for stage in DATASET_STAGES]
    return stages


@task(task_run_name="{stage}", cache_policy=NO_CACHE)
def reproduce(workspace: Workspace, stage: str, env: Mapping[str, str] = {}) -> None:
    log, tail = get_run_logger(), deque[str](maxlen=LINES_IN_ERROR)
    command = ["dvc", "--wait-for-lock", "repro", "--single-item", stage]
    with child(command, workspace.root, env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as dvc:
        _running.add(dvc)
        for line in filter(None, map(str.rstrip, dvc.stdout or ())):
            log.info("%s", line)
            tail.append(line)
        dvc.wait()
    _running.discard(dvc)
    if dvc.returncode:
        raise PoetError("\n".join([f"{stage} failed:", *tail]))


def stop_stages() -> None:
    """Those that other threads are running, which a cancellation does not reach."""
    for dvc in list(_running):
        stop_group(dvc)


@contextmanager
def exclusive_workspace() -> Iterator[Workspace]:
    """Other flow runs wait their turn."""
    if "DVC_STAGE" in os.environ:
        raise PoetError("a flow runs DVC stages, so it cannot be started from one")
    workspace = Workspace.here()
    lock = FileLock(workspace.private / "flow.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        get_run_logger().info("Waiting for another run in this workspace")
        lock.acquire()
    try:
        yield workspace
    finally:
        lock.release()
