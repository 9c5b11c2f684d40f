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
from poet.utils.storage import Location, StagedPath, is_remote, upload
from poet.vision.spec import BACKBONE_FOLDER, ExtractorSpec, backbone_files, locate_backbone

# What workers on other machines need from this one. With no shared storage set, they read the same paths.


def stage_media(file: Location, cluster: RayCluster, digest: str = "") -> Location:
    return (
        upload(file, cluster.storage, digest) if cluster.storage and isinstance(file, Path) and file.is_file() else file
    )


def stage_model(folder: Path, extractor: Path, cluster: RayCluster) -> StagedPath:
    """A folder, with the backbone of the extractor that it is or holds, so that workers need no hub."""
    parcel = StagedPath.of(folder, cluster.storage)
    if not cluster.storage or not extractor.exists() or not ExtractorSpec.load(extractor).backbone:
        return parcel
    inside = extractor.relative_to(folder.parent) / BACKBONE_FOLDER
    backbone = {
        str(inside / file.name): upload(file, cluster.storage) for file in backbone_files(locate_backbone(extractor))
    }
    return replace(parcel, addresses=(parcel.addresses or {}) | backbone)


# Many small jobs on a cluster's workers, which survive a worker's death.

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


def map_tasks(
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


# Feature extraction as Ray tasks, each of which puts its results straight into the cache.

ITEMS_PER_TASK = 16

Files = Sequence[tuple[Location, str]]  # with their digests


def _extract(media: list[tuple[str, Files]], extractor: StagedPath, cache: FeatureCache) -> dict[str, str]:
    from poet.features.extraction import fill_cache  # only workers need torch

    return fill_cache(dict(media), extractor.unpack(), cache)


def extract_into_cache(media: Mapping[str, Files], extractor: Path, cache: FeatureCache) -> dict[str, str]:
    """Gives the reason for each key whose media cannot be read."""
    failed = dict[str, str]()
    with ray_cluster() as cluster, tqdm(desc="extracting", total=len(media), unit="item", disable=None) as bar:
        if cluster.storage and not is_remote(cache.folder.location):
            raise PoetError("POET_FEATURE_CACHE is a local folder, which the cluster's workers cannot fill; unset it")
        tqdm.write(f"extracting on {cluster.describe()}")
        jobs = (
            (key, [(stage_media(file, cluster, digest), digest * is_remote(file)) for file, digest in files])
            for key, files in media.items()
        )
        shipped = stage_model(extractor, extractor, cluster)
        for some, reasons in map_tasks(_extract, jobs, len(media), ITEMS_PER_TASK, cluster, shipped, cache):
            failed |= (
                {key: f"{Path(files[0][0]).name}: {CRASHED}" for key, files in some} if reasons is None else reasons
            )
            bar.update(len(some))
    return failed
