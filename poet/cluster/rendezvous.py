"""Workers on one machine meet through a file: torch's TCP store listens on every interface, whatever it is told."""

import os
import sys
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.train.torch.config import (
    TorchConfig,
    _set_torch_distributed_env_vars,
    _setup_torch_process_group,
    _TorchBackend,
)


def _join(backend: str, rank: int, size: int, name: str) -> None:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    _set_torch_distributed_env_vars()
    _setup_torch_process_group(backend, rank, size, (Path(tempfile.gettempdir()) / name).as_uri())


class _FileBackend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        size, name = len(worker_group), f"poet-rendezvous-{uuid.uuid4().hex}"
        ray.get([worker_group.execute_single_async(rank, _join, backend, rank, size, name) for rank in range(size)])


@dataclass
class OneMachineConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _FileBackend
