"""Feature extraction as Ray tasks, each of which puts its results straight into the cache."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tqdm import tqdm

from poet.cluster.connection import ray_cluster
from poet.cluster.shipping import ship_media, ship_model
from poet.cluster.tasks import CRASHED, spread
from poet.errors import PoetError
from poet.features.cache import FeatureCache
from poet.parcels import Parcel
from poet.storage import Location, is_remote

ITEMS_PER_TASK = 16

Files = Sequence[tuple[Location, str]]  # with their digests


def _extract(media: list[tuple[str, Files]], extractor: Parcel, cache: FeatureCache) -> dict[str, str]:
    from poet.features.filling import fill_cache  # only workers need torch

    return fill_cache(dict(media), extractor.unpack(), cache)


def extract_into_cache(media: Mapping[str, Files], extractor: Path, cache: FeatureCache) -> dict[str, str]:
    """Gives the reason for each key whose media cannot be read."""
    failed = dict[str, str]()
    with ray_cluster() as cluster, tqdm(desc="extracting", total=len(media), unit="item", disable=None) as bar:
        if cluster.storage and not is_remote(cache.folder.location):
            raise PoetError("POET_FEATURE_CACHE is a local folder, which the cluster's workers cannot fill; unset it")
        tqdm.write(f"extracting on {cluster.describe()}")
        jobs = (
            (key, [(ship_media(file, cluster, digest), digest * is_remote(file)) for file, digest in files])
            for key, files in media.items()
        )
        shipped = ship_model(extractor, extractor, cluster)
        for some, reasons in spread(_extract, jobs, len(media), ITEMS_PER_TASK, cluster, shipped, cache):
            failed |= (
                {key: f"{Path(files[0][0]).name}: {CRASHED}" for key, files in some} if reasons is None else reasons
            )
            bar.update(len(some))
    return failed
