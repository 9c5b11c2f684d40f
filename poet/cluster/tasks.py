"""Many small jobs on a cluster's workers, which survive a worker's death."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

import ray
from ray.exceptions import NodeDiedError, WorkerCrashedError

from poet.cluster.connection import RayCluster
from poet.errors import PoetError

J = TypeVar("J")
R = TypeVar("R")

TASKS_PER_GPU = 4  # decoding runs on CPUs, so one task cannot keep a GPU busy
CRASHED = "reading it crashed a worker four times"


def result_of(task: "ray.ObjectRef[R]") -> R:
    while not ray.wait([task], timeout=1)[0]:  # a timeout lets signals through
        pass
    try:
        return ray.get(task)
    except (PoetError, OSError) as error:
        raise getattr(error, "cause", error) from None


def spread(
    work: Callable[..., R], jobs: Iterable[J], count: int, most_per_task: int, cluster: RayCluster, *shared: Any
) -> Iterator[tuple[list[J], R | None]]:
    """`work(some_jobs, *shared)`, in any order. A job that alone kills its worker again and again gives None."""
    # By default Ray ends a worker after each GPU task, and the next would load the backbone again.
    gpus = bool(cluster.gpus) / TASKS_PER_GPU
    task, shared_refs = (
        ray.remote(num_cpus=1, num_gpus=gpus, max_calls=0, max_retries=3)(work),
        list(map(ray.put, shared)),
    )
    size, waiting = min(most_per_task, math.ceil(count / max(1, cluster.cpus))), iter(jobs)
    running: dict[ray.ObjectRef[R], list[J]] = {}
    while True:
        while len(running) < 4 * max(1, cluster.cpus) and (some := list(islice(waiting, size))):
            running[task.remote(some, *shared_refs)] = some
        if not running:
            return
        for finished in ray.wait(list(running), timeout=1)[0]:
            some = running.pop(finished)
            try:
                yield some, result_of(finished)
            except (WorkerCrashedError, NodeDiedError):
                if len(some) == 1:
                    yield some, None
                else:
                    running |= {task.remote([job], *shared_refs): [job] for job in some}
