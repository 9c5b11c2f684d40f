"""Attaching to a Ray cluster, or running one on this machine that talks to nothing outside it."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import ray

from poet.cluster import cluster_address
from poet.errors import PoetError

# Ray Train alone prints several lines an epoch. A worker's failure still arrives, as an exception.
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@dataclass(frozen=True)
class RayCluster:
    address: str
    cpus: float
    gpus: float
    nodes: int

    def room_for(self, workers: int, gpu_per_cell: float) -> int:
        """How many cells of this many workers fit at once."""
        by_gpu = self.gpus / (gpu_per_cell if workers == 1 else workers)
        return max(1, int(min(self.cpus / workers, by_gpu or self.cpus)))


@contextmanager
def ray_cluster() -> Iterator[RayCluster]:
    with ExitStack() as stack:
        if not ray.is_initialized():
            # Ray's socket paths must stay under 107 bytes, which a deep TMPDIR would break.
            scratch = stack.enter_context(TemporaryDirectory(prefix="poet-", dir="/tmp", ignore_cleanup_errors=True))
            stack.callback(ray.shutdown)
            _connect(Path(scratch))
        resources, nodes = ray.cluster_resources(), sum(node["Alive"] for node in ray.nodes())
        yield RayCluster(ray.get_runtime_context().gcs_address, resources.get("CPU", 0), resources.get("GPU", 0), nodes)


def _connect(scratch: Path) -> None:
    on_terminate = signal.getsignal(signal.SIGTERM)
    if address := cluster_address():
        try:
            ray.init(address, **_QUIET)
        except ConnectionError as error:
            raise PoetError(f"no Ray cluster answers at RAY_ADDRESS={address}: {error}") from None
    else:
        with patch.dict(os.environ, _private_home(scratch)):
            ray.init("local", include_dashboard=False, **_QUIET, _temp_dir=str(scratch))
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_terminate)  # under Ray's handler, a cancelled flow ends as Crashed


def _private_home(home: Path) -> dict[str, str]:
    """Ray probes three clouds' metadata addresses at each start unless its home holds this file.

    Workers inherit that home, so what they need from the real one is named outright.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    real = {
        "XDG_CACHE_HOME": ".cache",
        "PYTHONUSERBASE": ".local",
        "AWS_CONFIG_FILE": ".aws/config",
        "AWS_SHARED_CREDENTIALS_FILE": ".aws/credentials",
    }
    return {name: os.environ.get(name, str(Path.home() / path)) for name, path in real.items()} | {"HOME": str(home)}
