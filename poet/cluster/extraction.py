"""Feature extraction as Ray tasks, each of which puts its results straight into the cache."""

import math
from pathlib import Path

import ray
from tqdm import tqdm

from poet.cluster.connection import ray_cluster
from poet.errors import PoetError
from poet.features.cache import FeatureCache

ITEMS_PER_TASK = 16
TASKS_PER_GPU = 4  # decoding runs on CPUs, so one task cannot keep a GPU busy


def _extract(media: dict[str, list[Path]], extractor: Path, cache: FeatureCache) -> dict[str, str]:
    from poet.features.filling import fill_cache  # only workers need torch

    return fill_cache(media, extractor, cache)


def extract_into_cache(media: dict[str, list[Path]], extractor: Path, cache: FeatureCache) -> dict[str, str]:
    """Gives the reason for each key whose media cannot be read."""
    keys, failed = list(media), dict[str, str]()
    with ray_cluster() as cluster, tqdm(desc="extracting", total=len(keys), unit="item", disable=None) as bar:
        # By default Ray ends a worker after each GPU task, and the next would load the backbone again.
        task = ray.remote(num_cpus=1, num_gpus=bool(cluster.gpus) / TASKS_PER_GPU, max_calls=0)(_extract)
        size = min(ITEMS_PER_TASK, math.ceil(len(keys) / max(1, cluster.cpus)))
        chunks = [keys[start : start + size] for start in range(0, len(keys), size)]
        running: dict[ray.ObjectRef[dict[str, str]], int] = {}
        while chunks or running:
            while chunks and len(running) < 4 * max(1, cluster.cpus):
                chunk = chunks.pop()
                running[task.remote({key: media[key] for key in chunk}, extractor, cache)] = len(chunk)
            for finished in ray.wait(list(running), timeout=1)[0]:  # a timeout lets signals through
                try:
                    failed |= ray.get(finished)
                except PoetError as error:
                    raise getattr(error, "cause", error) from None
                bar.update(running.pop(finished))
    return failed
