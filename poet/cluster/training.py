"""A training job on Ray: several workers under Ray Train, or one as a plain task, which starts far sooner."""

import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
import torch
from ray.util.queue import Empty, Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from poet.cluster import CELLS_AT_ONCE_VARIABLE
from poet.cluster.connection import RayCluster, ray_cluster
from poet.cluster.tasks import result_of
from poet.errors import PoetError
from poet.settings import Cluster
from poet.training.checkpoint import CheckpointStore
from poet.training.events import Event, Listener, StepsDone, print_above_bar
from poet.training.job import TrainingJob, TrainingResult
from poet.utils.devices import select_device
from poet.utils.storage import S3_SCHEME, Folder, StagedPath, call_s3, file_system

if TYPE_CHECKING:
    from ray.train import ScalingConfig

RESTARTS = 3
MAX_THREADS = 8  # for a cell with one worker, which would otherwise wait for a whole large machine
SECONDS_BETWEEN_STEP_EVENTS = 0.5
STALL_WARNING_SECONDS = 300


def train_on_cluster(
    job: TrainingJob, checkpoints: CheckpointStore, listener: Listener, settings: Cluster
) -> TrainingResult:
    """Run a job on Ray and return its result. `listener` gets the job's events in this process."""
    cells = int(os.environ.get(CELLS_AT_ONCE_VARIABLE, 1))
    with ray_cluster() as cluster, _relay_events(listener) as sender:
        job = stage_job(job, cluster)
        if job.settings.workers != 1:
            return _train_distributed(
                job, checkpoints, sender, make_scaling_config(job.settings.workers, cluster, cells)
            )
        threads = threads_per_cell(cluster, cells)
        gpus = settings.gpu_per_cell if cluster.gpus else 0
        task = ray.remote(num_cpus=threads, num_gpus=gpus, max_retries=RESTARTS)(_train_single)
        return result_of(task.remote(job, checkpoints, sender, threads))


def stage_job(job: TrainingJob, cluster: RayCluster) -> TrainingJob:
    """Return the job with its files where the cluster's workers can read them."""
    return replace(
        job,
        items=StagedPath.of(job.items.path, cluster.storage),
        features=StagedPath.of(job.features.path, cluster.storage),
        start_from=job.start_from and StagedPath.of(job.start_from.path, cluster.storage),
    )


def threads_per_cell(cluster: RayCluster, cells: int) -> int:
    """Return how many threads a cell with one worker gets, when `cells` of them share the cluster."""
    if cluster.gpus:
        return 1
    return max(1, min(MAX_THREADS, int(cluster.cpus_per_process(cells))))


def make_scaling_config(wanted: int | str, cluster: RayCluster, cells: int = 1) -> "ScalingConfig":
    """Return Ray Train's resources for a cell whose `train.workers` is `wanted`.

    Each worker gets a GPU, as far as they go. Without GPUs, each gets as many CPUs as let all cells' workers fit.
    """
    from ray.train import ScalingConfig

    workers = cluster.num_workers(wanted)
    if cluster.gpus < 1:
        cpus = cluster.cpus_per_process(workers * cells)
        return ScalingConfig(num_workers=workers, resources_per_worker={"CPU": cpus})
    cpus_per_gpu = min(node.cpus / node.gpus for node in cluster.nodes if node.gpus)
    cpus = math.floor(100 * min(1, cpus_per_gpu)) / 100  # rounded down, so that a node's workers all fit
    return ScalingConfig(num_workers=workers, use_gpu=True, resources_per_worker={"CPU": cpus, "GPU": 1})


def _train_single(job: TrainingJob, checkpoints: CheckpointStore, sender: Listener, threads: int) -> TrainingResult:
    torch.set_num_threads(threads)  # the process may have served a task with another share
    return job.run(select_device(), checkpoints, sender)


def _train_distributed(
    job: TrainingJob, checkpoints: CheckpointStore, sender: Listener, scaling_config: "ScalingConfig"
) -> TrainingResult:
    from ray.train import FailureConfig, RunConfig
    from ray.train.torch import TorchTrainer, get_device

    from poet.cluster.rendezvous import RendezvousConfig

    def work() -> TrainingResult | PoetError:
        is_leader = ray.train.get_context().get_world_rank() == 0
        device = get_device() if torch.cuda.is_available() else select_device()  # Ray's GPUs may be only logical
        try:
            return job.run(device, checkpoints, sender if is_leader else lambda _: None)
        except PoetError as error:  # every worker meets it alike, and a restart would too
            return error

    failure_config = FailureConfig(max_failures=RESTARTS)
    trainer = TorchTrainer(
        work,  # type: ignore[arg-type]  # Ray's annotations are those of its older trainer
        torch_config=RendezvousConfig(),
        scaling_config=scaling_config,
        run_config=RunConfig(name="ray", failure_config=failure_config, **run_storage(checkpoints.folder)),
    )
    outcome = trainer.fit().return_value  # type: ignore[attr-defined]
    if isinstance(outcome, PoetError):
        raise outcome
    return outcome


def run_storage(folder: Folder) -> dict[str, Any]:
    """Return the arguments of `RunConfig` that put Ray's own files in this folder."""
    if isinstance(folder.location, Path):
        return {"storage_path": str(folder.location)}
    from pyarrow.fs import FSSpecHandler, PyFileSystem

    call_s3(lambda s3: s3.exists(folder.location), folder.location)  # Ray would report refused keys as a traceback
    return {
        "storage_path": folder.location.removeprefix(S3_SCHEME),
        "storage_filesystem": PyFileSystem(FSSpecHandler(file_system(folder.location))),
    }


@contextmanager
def _relay_events(listener: Listener) -> Iterator[Listener]:
    """Yield a listener for workers that passes their events to `listener`, so they need no terminal or MLflow."""
    # The queue lives on the driver's node, so that the loss of no other node ends it.
    this_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    queue = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": this_node})

    def forward() -> None:
        while True:
            try:
                event = queue.get(timeout=STALL_WARNING_SECONDS)
            except Empty:
                print_above_bar(
                    f"No step for {STALL_WARNING_SECONDS} s. Has the cluster room for the workers? See `ray status`."
                )
                continue
            if event is None:
                return
            listener(event)

    thread = threading.Thread(target=forward, daemon=True)
    thread.start()
    try:
        yield _EventSender(queue)
    finally:
        queue.put(None)
        thread.join()


class _EventSender:
    """Puts a worker's events on the queue, dropping step events that come too close together."""

    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self.quiet_until = 0.0

    def __call__(self, event: Event) -> None:
        if not isinstance(event, StepsDone) or time.time() >= self.quiet_until:
            self.queue.put(event)
            self.quiet_until = time.time() + SECONDS_BETWEEN_STEP_EVENTS
