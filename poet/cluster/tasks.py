"""Runs many small jobs, such as feature extraction, on a cluster's workers, and survives a worker's death."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.exceptions import NodeDiedError, WorkerCrashedError
from tqdm import tqdm

from poet.cluster.connection import RayCluster, ray_cluster
from poet.errors import PoetError
from poet.features.store import FeatureCache
from poet.utils.progress import progress
from poet.utils.storage import Location, StagedPath, is_remote, upload
from poet.vision.spec import BACKBONE_FOLDER, ExtractorSpec, backbone_files, locate_backbone

Job = TypeVar("Job")
Result = TypeVar("Result")
Files = Sequence[tuple[Location, str]]  # one product's media, with their digests

TASKS_PER_GPU = 4  # decoding runs on CPUs, so one task cannot keep a GPU busy
PENDING_TASKS_PER_CPU = 4
ITEMS_PER_TASK = 16
RETRIES = 3
CRASHED = "reading it crashed a worker four times"  # the first try and RETRIES
WAIT_SECONDS = 1  # waiting with a timeout lets signals through


def map_tasks(
    work: Callable[..., Result], jobs: Iterable[Job], count: int, max_batch_size: int, cluster: RayCluster, *shared: Any
) -> Iterator[tuple[list[Job], Result | None]]:
    """Run `work(batch, *shared)` on batches of the `count` jobs, and yield each batch with its result, in any order.

    A batch that keeps killing its worker is split into single jobs. One of those that does so too yields None.
    """
    gpus = 1 / TASKS_PER_GPU if cluster.gpus else 0
    # Without max_calls=0, Ray ends a worker after each GPU task, and the next would load the backbone again.
    task = ray.remote(num_cpus=1, num_gpus=gpus, max_calls=0, max_retries=RETRIES)(work)
    shared_refs = [ray.put(value) for value in shared]
    cpus = max(1, cluster.cpus)
    batch_size = min(max_batch_size, math.ceil(count / cpus))
    waiting = iter(jobs)
    pending: dict[ray.ObjectRef[Result], list[Job]] = {}

    def submit(batch: list[Job]) -> None:
        pending[task.remote(batch, *shared_refs)] = batch

    while True:
        while len(pending) < PENDING_TASKS_PER_CPU * cpus and (batch := list(islice(waiting, batch_size))):
            submit(batch)
        if not pending:
            return
        finished, _ = ray.wait(list(pending), timeout=WAIT_SECONDS)
        for ref in finished:
            batch = pending.pop(ref)
            try:
                yield batch, result_of(ref)
            except (WorkerCrashedError, NodeDiedError):
                if len(batch) == 1:
                    yield batch, None
                else:
                    for job in batch:
                        submit([job])


def result_of(task: "ray.ObjectRef[Result]") -> Result:
    """Wait for a task and return its result. A PoetError or an OSError is raised without Ray's wrapping."""
    while not ray.wait([task], timeout=WAIT_SECONDS)[0]:
        pass
    try:
        return ray.get(task)
    except (PoetError, OSError) as error:
        raise getattr(error, "cause", error) from None


def stage_media(file: Location, cluster: RayCluster, digest: str = "") -> Location:
    """Return where workers can read a media file. Without shared storage, they read the same path."""
    if cluster.storage and isinstance(file, Path) and file.is_file():
        return upload(file, cluster.storage, digest)
    return file


def stage_model(folder: Path, extractor: Path, cluster: RayCluster) -> StagedPath:
    """Stage a folder with the backbone of the extractor that it is or holds, so that workers need no hub."""
    staged = StagedPath.of(folder, cluster.storage)
    if not cluster.storage or not extractor.exists() or not ExtractorSpec.load(extractor).backbone:
        return staged
    addresses = dict(staged.addresses or {})
    backbone = extractor.relative_to(folder.parent) / BACKBONE_FOLDER
    for file in backbone_files(locate_backbone(extractor)):
        addresses[str(backbone / file.name)] = upload(file, cluster.storage)
    return replace(staged, addresses=addresses)


def extract_into_cache(media: Mapping[str, Files], extractor: Path, cache: FeatureCache) -> dict[str, str]:
    """Have workers put each key's features into the cache. Return the reason for each key whose media is unreadable."""
    failed: dict[str, str] = {}
    with ray_cluster() as cluster, progress("extracting", "item", len(media)) as bar:
        if cluster.storage and not is_remote(cache.folder.location):
            raise PoetError("POET_FEATURE_CACHE is a local folder, which the cluster's workers cannot fill; unset it")
        tqdm.write(f"extracting on {cluster.describe()}")
        jobs = ((key, _stage_files(files, cluster)) for key, files in media.items())
        staged_extractor = stage_model(extractor, extractor, cluster)
        for batch, reasons in map_tasks(_extract, jobs, len(media), ITEMS_PER_TASK, cluster, staged_extractor, cache):
            if reasons is None:
                ((key, files),) = batch
                first_file, _ = files[0]
                reasons = {key: f"{Path(first_file).name}: {CRASHED}"}
            failed |= reasons
            bar.update(len(batch))
    return failed


def _stage_files(files: Files, cluster: RayCluster) -> Files:
    """Stage one product's media. Only a file that was listed on S3 keeps its digest, for the worker to check."""
    return [(stage_media(file, cluster, digest), digest if is_remote(file) else "") for file, digest in files]


def _extract(media: list[tuple[str, Files]], extractor: StagedPath, cache: FeatureCache) -> dict[str, str]:
    from poet.features.extraction import fill_cache  # only workers need torch

    return fill_cache(dict(media), extractor.unpack(), cache)
