"""A training job on Ray: several workers under Ray Train, or one as a plain task, which starts far sooner."""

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

from poet.cluster import CELLS_AT_ONCE
from poet.cluster.connection import RayCluster, ray_cluster
from poet.cluster.tasks import result_of
from poet.errors import PoetError
from poet.settings import Cluster
from poet.training.checkpoint import CheckpointStore
from poet.training.events import Event, Listener, StepsDone, print_above_bar
from poet.training.job import TrainingJob, TrainingResult
from poet.utils.devices import select_device
from poet.utils.storage import Folder, StagedPath, file_system, on_s3

# A worker's events, carried to the driver. It shows and logs them, so workers need no terminal or MLflow.

SECONDS_BETWEEN_STEP_EVENTS = 0.5
SECONDS_OF_SILENCE = 300


class _Sender:
    def __init__(self, queue: Queue) -> None:
        self.queue, self.quiet_until = queue, 0.0

    def __call__(self, event: Event) -> None:
        if not isinstance(event, StepsDone) or time.time() >= self.quiet_until:
            self.queue.put(event)
            self.quiet_until = time.time() + SECONDS_BETWEEN_STEP_EVENTS


@contextmanager
def relay(listener: Listener) -> Iterator[Listener]:
    here = NodeAffinitySchedulingStrategy(
        ray.get_runtime_context().get_node_id(), soft=False
    )  # no other's loss ends it
    queue = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})

    def pass_on() -> None:
        while True:
            try:
                if (event := queue.get(timeout=SECONDS_OF_SILENCE)) is None:
                    return
                listener(event)
            except Empty:
                print_above_bar(
                    f"No step for {SECONDS_OF_SILENCE} s. Has the cluster room for the workers? See `ray status`."
                )

    thread = threading.Thread(target=pass_on, daemon=True)
    thread.start()
    try:
        yield _Sender(queue)
    finally:
        queue.put(None)
        thread.join()


if TYPE_CHECKING:
    from ray.train import ScalingConfig

RESTARTS = 3
MOST_THREADS = 8  # for a cell with one worker, which would otherwise wait for a whole large machine


def train_on_cluster(
    job: TrainingJob, checkpoints: CheckpointStore, listener: Listener, settings: Cluster
) -> TrainingResult:
    cells = int(os.environ.get(CELLS_AT_ONCE, 1))
    with ray_cluster() as cluster, relay(listener) as sender:
        items, features = (StagedPath.of(parcel.path, cluster.storage) for parcel in (job.items, job.features))
        job = replace(job, items=items, features=features)
        if job.settings.workers != 1:
            return _ray_train(job, checkpoints, sender, scaling(job.settings.workers, cluster, cells))
        threads = threads_for_a_cell(cluster, cells)
        gpus = settings.gpu_per_cell if cluster.gpus else 0
        task = ray.remote(num_cpus=threads, num_gpus=gpus, max_retries=RESTARTS)(_alone)
        return result_of(task.remote(job, checkpoints, sender, threads))


def threads_for_a_cell(cluster: RayCluster, cells: int) -> int:
    return 1 if cluster.gpus else max(1, min(MOST_THREADS, int(cluster.cpus_each(cells))))


def _alone(job: TrainingJob, checkpoints: CheckpointStore, sender: Listener, threads: int) -> TrainingResult:
    torch.set_num_threads(threads)  # the process may have served a task with another share
    return job.run(select_device(), checkpoints, sender)


def scaling(wanted: int | str, cluster: RayCluster, cells: int = 1) -> "ScalingConfig":
    """A GPU for each worker, as far as they go; without GPUs, as many CPUs each as let all cells' workers fit."""
    from ray.train import ScalingConfig

    workers = cluster.workers(wanted)
    if cluster.gpus >= 1:
        cpus = min(1, *(node.cpus / node.gpus for node in cluster.nodes if node.gpus))
        return ScalingConfig(
            num_workers=workers, use_gpu=True, resources_per_worker={"CPU": int(100 * cpus) / 100, "GPU": 1}
        )
    return ScalingConfig(num_workers=workers, resources_per_worker={"CPU": cluster.cpus_each(workers * cells)})


def _run_storage(folder: Folder) -> dict[str, Any]:
    if isinstance(folder.location, Path):
        return {"storage_path": str(folder.location)}
    from pyarrow.fs import FSSpecHandler, PyFileSystem

    on_s3(lambda s3: s3.exists(folder.location), folder.location)  # Ray would report refused keys as a traceback
    return {
        "storage_path": folder.location.removeprefix("s3://"),
        "storage_filesystem": PyFileSystem(FSSpecHandler(file_system(folder.location))),
    }


def _ray_train(
    job: TrainingJob, checkpoints: CheckpointStore, sender: Listener, workers: "ScalingConfig"
) -> TrainingResult:
    from ray.train import FailureConfig, RunConfig
    from ray.train.torch import TorchTrainer, get_device

    from poet.cluster.rendezvous import Rendezvous

    def work() -> TrainingResult | PoetError:
        leads = ray.train.get_context().get_world_rank() == 0
        device = get_device() if torch.cuda.is_available() else select_device()  # Ray's GPUs may be only logical
        try:
            return job.run(device, checkpoints, sender if leads else lambda _: None)
        except PoetError as error:  # every worker meets it alike, and a restart would too
            return error

    trainer = TorchTrainer(
        work,  # type: ignore[arg-type]  # Ray's annotations are those of its older trainer
        torch_config=Rendezvous(),
        scaling_config=workers,
        run_config=RunConfig(
            name="ray", failure_config=FailureConfig(max_failures=RESTARTS), **_run_storage(checkpoints.folder)
        ),
    )
    outcome = trainer.fit().return_value  # type: ignore[attr-defined]
    if isinstance(outcome, PoetError):
        raise outcome
    return outcome
