"""Attaching to a Ray cluster, or running one on this machine that talks to nothing outside it."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import poet
from poet.cluster import OWN_CLUSTER_VARIABLE, cluster_address
from poet.errors import PoetError
from poet.utils.storage import Folder, shared_storage

# Ray Train alone prints several lines an epoch. A worker's failure still arrives, as an exception.
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
# What workers need from the user's real home, by the variable that names each place.
_HOME_PATHS = {
    "XDG_CACHE_HOME": ".cache",
    "PYTHONUSERBASE": ".local",
    "AWS_CONFIG_FILE": ".aws/config",
    "AWS_SHARED_CREDENTIALS_FILE": ".aws/credentials",
}


class Node(NamedTuple):
    """One machine's resources."""

    cpus: float
    gpus: float  # that torch can use


@dataclass(frozen=True)
class RayCluster:
    """The cluster that this process is connected to, and how work fits on it."""

    address: str
    nodes: list[Node]
    storage: Folder | None = None  # through which files reach workers that may not see this machine's

    @property
    def cpus(self) -> float:
        return sum(node.cpus for node in self.nodes)

    @property
    def gpus(self) -> float:
        return sum(node.gpus for node in self.nodes)

    def num_workers(self, wanted: int | str) -> int:
        """Return how many workers a cell gets for its setting `train.workers`.

        "auto" is one for each GPU, or without any, one for each node that has CPUs. A number is capped by the GPUs.
        """
        gpus = int(self.gpus)
        if isinstance(wanted, str):
            return gpus or max(1, sum(node.cpus > 0 for node in self.nodes))
        return min(wanted, gpus) if gpus else wanted

    def max_concurrent_cells(self, wanted_workers: int | str, gpu_per_cell: float) -> int:
        """Return how many cells with this `train.workers` fit at once, and at least 1."""
        workers = self.num_workers(wanted_workers)
        cells = self.cpus / workers
        if self.gpus:
            gpus_per_cell = gpu_per_cell if wanted_workers == 1 else workers
            cells = min(cells, self.gpus / gpus_per_cell)
        return max(1, int(cells))

    def cpus_per_process(self, processes: int) -> float:
        """Return the most CPUs that each process can have if all are to fit: a whole number, or hundredths of one."""
        whole = range(int(self.cpus), 0, -1)
        fractions = (percent / 100 for percent in range(99, 0, -1))
        for share in (*whole, *fractions):
            if sum(node.cpus // share for node in self.nodes) >= processes:
                return share
        return 1

    def describe(self) -> str:
        return f"Ray (GPUs: {self.gpus:g})" if self.gpus else f"Ray (CPUs: {self.cpus:g})"

    def environment(self) -> dict[str, str]:
        """Return the variables with which a stage attaches to this cluster."""
        variables = {"RAY_ADDRESS": self.address}
        if not _is_external():
            variables[OWN_CLUSTER_VARIABLE] = "1"
        return variables


@contextmanager
def ray_cluster() -> Iterator[RayCluster]:
    """Attach to the cluster at RAY_ADDRESS, or start one on this machine, for the length of the block.

    A connection that exists already is used and left open. Raises PoetError if no cluster answers at the address.
    """
    with ExitStack() as stack:
        if not ray.is_initialized():
            # Ray's socket paths must stay under 107 bytes, which a deep TMPDIR would break.
            scratch = stack.enter_context(TemporaryDirectory(prefix="poet-", dir="/tmp", ignore_cleanup_errors=True))
            stack.callback(ray.shutdown)
            _connect(Path(scratch))
        nodes = _live_nodes()
        storage = shared_storage() if _is_external() else None
        yield RayCluster(ray.get_runtime_context().gcs_address, nodes, storage)


def _is_external() -> bool:
    return bool(cluster_address()) and OWN_CLUSTER_VARIABLE not in os.environ


def _live_nodes() -> list[Node]:
    """Return the nodes without the GPUs that Ray counts and torch cannot use: a Mac's, or one with an old driver."""
    resources = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    with_gpus = [node_id for node_id, counts in resources.items() if counts.get("GPU")]
    with_cuda = _nodes_with_cuda(with_gpus)
    if unusable := len(with_gpus) - len(with_cuda):
        message = "torch cannot use the GPUs of %d of Ray's nodes, so their CPUs work"
        logging.getLogger("poet").warning(message, unusable)
    return [
        Node(cpus=counts.get("CPU", 0), gpus=counts["GPU"] if node_id in with_cuda else 0)
        for node_id, counts in resources.items()
    ]


def _nodes_with_cuda(node_ids: list[str]) -> list[str]:
    def has_cuda() -> bool:
        if os.environ.get("CUDA_VISIBLE_DEVICES") == "":  # Ray may hide them from a task that asks for none
            del os.environ["CUDA_VISIBLE_DEVICES"]
        import torch

        return torch.cuda.is_available()

    probe = ray.remote(num_cpus=0, max_calls=1)(has_cuda)
    placements = [NodeAffinitySchedulingStrategy(node_id, soft=False) for node_id in node_ids]
    probes = [probe.options(scheduling_strategy=placement).remote() for placement in placements]
    return list(compress(node_ids, ray.get(probes)))


def _connect(scratch: Path) -> None:
    on_terminate = signal.getsignal(signal.SIGTERM)
    if address := cluster_address():
        this_code = {"py_modules": [poet], "excludes": ["__pycache__"]}  # for workers on other machines
        try:
            ray.init(address, runtime_env=this_code if _is_external() else None, **_QUIET)
        except ConnectionError as error:
            raise PoetError(f"no Ray cluster answers at RAY_ADDRESS={address}: {error}") from None
    else:
        # Ray reads its loopback switch at import, and the program may have imported Ray before Poet set it.
        ray_constants.ENABLE_RAY_CLUSTER = False
        with patch.dict(os.environ, _private_home(scratch)):
            ray.init("local", include_dashboard=False, **_QUIET, _temp_dir=str(scratch))
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_terminate)  # under Ray's handler, a cancelled flow ends as Crashed


def _private_home(home: Path) -> dict[str, str]:
    """Make a home folder for a local Ray, and return the variables that point Ray there.

    Ray probes three clouds' metadata addresses at each start unless its home holds ray_bootstrap_config.yaml.
    Workers inherit that home, so what they need from the real one is named outright.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    real_paths = {name: os.environ.get(name, str(Path.home() / path)) for name, path in _HOME_PATHS.items()}
    # In the shared temporary folder, Ray would find the address of the last `ray start`, and call it.
    return real_paths | {"HOME": str(home), "RAY_TMPDIR": str(home)}
