"""A training job on Ray: several workers under Ray Train, or one as a plain task, which starts far sooner."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import ray
from ray.util.queue import Queue

from poet.cluster.connection import RayCluster, ray_cluster
from poet.errors import PoetError
from poet.hardware import best_device
from poet.settings import Cluster
from poet.training.checkpoint import Checkpoint, FolderCheckpoints
from poet.training.events import Event, Listener, StepsDone
from poet.training.job import Job

if TYPE_CHECKING:
    from ray.train import ScalingConfig

RESTARTS = 2
SECONDS_BETWEEN_STEP_EVENTS = 0.5


def train_on_cluster(job: Job, checkpoints: Path, listener: Listener, settings: Cluster) -> Checkpoint:
    with ray_cluster() as cluster, _relay(listener) as sender:
        if job.settings.workers > 1:
            return _ray_train(job, checkpoints, sender, cluster)
        task = ray.remote(num_cpus=1, num_gpus=settings.gpu_per_cell * bool(cluster.gpus), max_retries=RESTARTS)(_alone)
        running = task.remote(job, checkpoints, sender)
        while not ray.wait([running], timeout=1)[0]:  # a timeout lets signals through
            pass
        try:
            return ray.get(running)
        except PoetError as error:
            raise getattr(error, "cause", error) from None


def _alone(job: Job, checkpoints: Path, sender: Listener) -> Checkpoint:
    return job.run(best_device(), FolderCheckpoints(checkpoints), sender)


class _Sender:
    """A worker's listener. The driver shows and logs the events, so workers need no terminal or MLflow."""

    def __init__(self, queue: Queue) -> None:
        self.queue, self.quiet_until = queue, 0.0

    def __call__(self, event: Event) -> None:
        if not isinstance(event, StepsDone) or time.time() >= self.quiet_until:
            self.queue.put(event)
            self.quiet_until = time.time() + SECONDS_BETWEEN_STEP_EVENTS


@contextmanager
def _relay(listener: Listener) -> Iterator[Listener]:
    queue = Queue(actor_options={"num_cpus": 0})

    def pass_on() -> None:
        for event in iter(queue.get, None):
            listener(event)

    thread = threading.Thread(target=pass_on, daemon=True)
    thread.start()
    try:
        yield _Sender(queue)
    finally:
        queue.put(None)
        thread.join()


class _ReportedCheckpoints:
    def latest(self) -> Checkpoint | None:
        if (reported := ray.train.get_checkpoint()) is None:
            return None
        with reported.as_directory() as folder:
            return Checkpoint.read(Path(folder))

    def save(self, checkpoint: Checkpoint) -> None:
        with TemporaryDirectory() as folder:
            if leads := ray.train.get_context().get_world_rank() == 0:
                checkpoint.write(Path(folder))
            ray.train.report(checkpoint.history[-1], ray.train.Checkpoint.from_directory(folder) if leads else None)


def scaling(workers: int, cluster: RayCluster) -> "ScalingConfig":
    """A GPU for each worker, as far as they go; without GPUs, an equal share of the CPUs."""
    from ray.train import ScalingConfig

    if cluster.gpus >= 1:
        workers = min(workers, int(cluster.gpus))
        cpus = min(1, cluster.cpus / workers)
        return ScalingConfig(num_workers=workers, use_gpu=True, resources_per_worker={"CPU": cpus, "GPU": 1})
    cpus = cluster.cpus // max(workers, cluster.nodes) or int(100 * cluster.cpus / workers) / 100
    return ScalingConfig(num_workers=workers, resources_per_worker={"CPU": cpus})


def _ray_train(job: Job, checkpoints: Path, sender: Listener, cluster: RayCluster) -> Checkpoint:
    from ray.train import CheckpointConfig, FailureConfig, RunConfig
    from ray.train.torch import TorchConfig, TorchTrainer, get_device

    from poet.cluster.rendezvous import OneMachineConfig

    def work() -> Checkpoint | PoetError:
        leads = ray.train.get_context().get_world_rank() == 0
        try:
            return job.run(get_device(), _ReportedCheckpoints(), sender if leads else lambda _: None)
        except PoetError as error:  # every worker meets it alike, and a restart would too
            return error

    trainer = TorchTrainer(
        work,  # type: ignore[arg-type]  # Ray's annotations are those of its older trainer
        torch_config=OneMachineConfig() if cluster.nodes == 1 else TorchConfig(),
        scaling_config=scaling(job.settings.workers, cluster),
        run_config=RunConfig(
            name=checkpoints.name,  # the same name resumes, so it is the hash of settings, data and code
            storage_path=str(checkpoints.parent),
            failure_config=FailureConfig(max_failures=RESTARTS),
            checkpoint_config=CheckpointConfig(num_to_keep=2),
        ),
    )
    outcome = trainer.fit().return_value  # type: ignore[attr-defined]
    if isinstance(outcome, PoetError):
        raise outcome
    return outcome
