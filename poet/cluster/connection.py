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
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import poet
from poet.cluster import OWN_CLUSTER, cluster_address
from poet.errors import PoetError
from poet.utils.storage import Folder, shared_storage

# Ray Train alone prints several lines an epoch. A worker's failure still arrives, as an exception.
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


class Node(NamedTuple):
    cpus: float
    gpus: float  # that torch can use


@dataclass(frozen=True)
class RayCluster:
    address: str
    nodes: list[Node]
    storage: Folder | None = None  # through which files reach workers that may not see this machine's

    @property
    def cpus(self) -> float:
        return sum(node.cpus for node in self.nodes)

    @property
    def gpus(self) -> float:
        return sum(node.gpus for node in self.nodes)

    def workers(self, wanted: int | str) -> int:
        """`auto` is one for each GPU, or without any, one for each node that has CPUs."""
        if isinstance(wanted, str):
            return int(self.gpus) or max(1, sum(node.cpus > 0 for node in self.nodes))
        return min(wanted, int(self.gpus) or wanted)

    def room_for(self, wanted: int | str, gpu_per_cell: float) -> int:
        """How many cells fit at once."""
        by_gpu = self.gpus / (gpu_per_cell if wanted == 1 else self.workers(wanted))
        return max(1, int(min(self.cpus / self.workers(wanted), by_gpu or self.cpus)))

    def cpus_each(self, processes: int) -> float:
        """The most CPUs that each can have, if all are to fit. Below one CPU it is a share."""
        shares = [*range(int(self.cpus), 0, -1), *(n / 100 for n in range(99, 0, -1))]
        fitting = (share for share in shares if sum(node.cpus // share for node in self.nodes) >= processes)
        return next(fitting, 1)

    def describe(self) -> str:
        return f"Ray (GPUs: {self.gpus:g})" if self.gpus else f"Ray (CPUs: {self.cpus:g})"

    def environment(self) -> dict[str, str]:
        """For a stage that is to use it."""
        return {"RAY_ADDRESS": self.address} | ({} if _is_external() else {OWN_CLUSTER: "1"})


def _is_external() -> bool:
    return bool(cluster_address()) and OWN_CLUSTER not in os.environ


@contextmanager
def ray_cluster() -> Iterator[RayCluster]:
    with ExitStack() as stack:
        if not ray.is_initialized():
            # Ray's socket paths must stay under 107 bytes, which a deep TMPDIR would break.
            scratch = stack.enter_context(TemporaryDirectory(prefix="poet-", dir="/tmp", ignore_cleanup_errors=True))
            stack.callback(ray.shutdown)
            _connect(Path(scratch))
        nodes = _living_nodes()
        yield RayCluster(ray.get_runtime_context().gcs_address, nodes, shared_storage() if _is_external() else None)


def _living_nodes() -> list[Node]:
    """Ray also counts a GPU that torch cannot use, such as a Mac's or one with an old driver."""
    counted = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    with_gpus = [name for name, resources in counted.items() if resources.get("GPU")]
    usable = _where_torch_has_cuda(with_gpus)
    if unusable := len(with_gpus) - len(usable):
        logging.getLogger("poet").warning(
            "torch cannot use the GPUs of %d of Ray's nodes, so their CPUs work", unusable
        )
    return [Node(own.get("CPU", 0), own["GPU"] if name in usable else 0) for name, own in counted.items()]


def _where_torch_has_cuda(nodes: list[str]) -> list[str]:
    def has_cuda() -> bool:
        if os.environ.get("CUDA_VISIBLE_DEVICES") == "":  # Ray may hide them from a task that asks for none
            del os.environ["CUDA_VISIBLE_DEVICES"]
        import torch

        return torch.cuda.is_available()

    probe = ray.remote(num_cpus=0, max_calls=1)(has_cuda)
    answers = [probe.options(scheduling_strategy=NodeAffinitySchedulingStrategy(n, soft=False)).remote() for n in nodes]
    return list(compress(nodes, ray.get(answers)))


def _connect(scratch: Path) -> None:
    on_terminate = signal.getsignal(signal.SIGTERM)
    if address := cluster_address():
        code = (
            {"py_modules": [poet], "excludes": ["__pycache__"]} if _is_external() else None
        )  # workers run this very code
        try:
            ray.init(address, runtime_env=code, **_QUIET)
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
    # In the shared temporary folder, Ray would find the address of the last `ray start`, and call it.
    private = {"HOME": str(home), "RAY_TMPDIR": str(home)}
    return {name: os.environ.get(name, str(Path.home() / path)) for name, path in real.items()} | private
