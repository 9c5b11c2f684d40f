"""How training workers meet. On one machine it is through a file: torch's TCP store listens on every interface."""

import os
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import ray
import torch
from ray.train._internal.utils import get_address_and_port
from ray.train.torch.config import (
    TorchConfig,
    _set_torch_distributed_env_vars,
    _setup_torch_process_group,
    _TorchBackend,
)


def _join(rank: int, size: int, meeting_point: str, wants_gpus: bool) -> None:
    # Gloo would go by the host's name, which in a container often means loopback.
    address = ray.util.get_node_ip_address()
    for interface, links in psutil.net_if_addrs().items():
        if any(link.address == address for link in links):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    _set_torch_distributed_env_vars()
    url = meeting_point if "://" in meeting_point else (Path(tempfile.gettempdir()) / meeting_point).as_uri()
    _setup_torch_process_group("nccl" if wants_gpus and torch.cuda.is_available() else "gloo", rank, size, url)


class _Backend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        size, wants_gpus = len(worker_group), bool(worker_group.get_resources_per_worker().get("GPU"))
        if len(set(worker_group.execute(lambda: ray.get_runtime_context().get_node_id()))) == 1:
            point = f"poet-rendezvous-{uuid.uuid4().hex}"
        else:
            point = "tcp://{}:{}".format(*worker_group.execute_single(0, get_address_and_port))
        ray.get([worker_group.execute_single_async(rank, _join, rank, size, point, wants_gpus) for rank in range(size)])


@dataclass
class Rendezvous(TorchConfig):
    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _Backend
