"""How training workers meet. On one machine it is through a file: torch's TCP store listens on every interface."""

import os
import socket
import tempfile
import uuid
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import psutil
import ray
import torch
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, get_device

_TorchBackend: Any = TorchConfig().backend_cls


@dataclass
class RendezvousConfig(TorchConfig):
    """Ray Train's torch settings, with a backend whose workers meet through a file when they share a machine."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _RendezvousBackend


class _RendezvousBackend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        node_ids = worker_group.execute(lambda: ray.get_runtime_context().get_node_id())
        url = worker_group.execute_single(0, _file_url if len(set(node_ids)) == 1 else _tcp_url)
        wants_gpus = bool(worker_group.get_resources_per_worker().get("GPU"))
        worker_group.execute(_join_process_group, url, wants_gpus, backend_config.timeout_s)


def _file_url() -> str:
    return Path(tempfile.gettempdir(), f"poet-rendezvous-{uuid.uuid4().hex}").as_uri()


def _tcp_url() -> str:
    """Return the URL of a free port on this node."""
    address = ray.util.get_node_ip_address()
    is_ipv6 = ":" in address
    with socket.socket(socket.AF_INET6 if is_ipv6 else socket.AF_INET) as probe:
        probe.bind(("", 0))
        port = probe.getsockname()[1]
    return f"tcp://[{address}]:{port}" if is_ipv6 else f"tcp://{address}:{port}"


def _join_process_group(url: str, wants_gpus: bool, timeout_seconds: int) -> None:
    context = ray.train.get_context()
    _use_interface_of_node()
    _export_torchrun_variables(context)
    backend = "nccl" if wants_gpus and torch.cuda.is_available() else "gloo"
    if backend == "nccl" and "TORCH_NCCL_BLOCKING_WAIT" not in os.environ:
        os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")  # a collective that times out then fails
    dist.init_process_group(
        backend,
        init_method=url,
        rank=context.get_world_rank(),
        world_size=context.get_world_size(),
        timeout=timedelta(seconds=timeout_seconds),
    )


def _use_interface_of_node() -> None:
    """Name the interface that Ray uses. Gloo would go by the host's name, which in a container often means loopback."""
    address = ray.util.get_node_ip_address()
    for interface, links in psutil.net_if_addrs().items():
        if any(link.address == address for link in links):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)


def _export_torchrun_variables(context: Any) -> None:
    """Set what Ray's own backend sets, and training libraries expect."""
    os.environ["RANK"] = str(context.get_world_rank())
    os.environ["WORLD_SIZE"] = str(context.get_world_size())
    os.environ["LOCAL_RANK"] = str(context.get_local_rank())
    os.environ["LOCAL_WORLD_SIZE"] = str(context.get_local_world_size())
    os.environ["NODE_RANK"] = str(context.get_node_rank())
    os.environ["ACCELERATE_TORCH_DEVICE"] = str(get_device())
