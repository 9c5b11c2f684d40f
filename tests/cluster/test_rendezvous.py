"""Ray Train's backend, with a worker group of one that lives in this process."""

import os
from unittest.mock import create_autospec, patch

import pytest
import ray
import torch
import torch.distributed as dist
from ray.train import TrainContext
from ray.train.v2._internal.execution.worker_group import WorkerGroup

from poet.cluster import rendezvous


def worker_group(node_ids):
    """Return a mock with the methods and signatures of the group that Ray hands to a backend."""
    group = create_autospec(WorkerGroup, instance=True)
    group.get_resources_per_worker.return_value = {"CPU": 1}
    group.execute_single.side_effect = lambda _, function: function()
    group.execute.side_effect = lambda function, *arguments: [function(*arguments)] if arguments else node_ids
    return group


@pytest.fixture
def start(monkeypatch):
    """Yield a function that starts the backend for workers on the given nodes."""
    context = create_autospec(TrainContext, instance=True)
    for method in (context.get_world_rank, context.get_local_rank, context.get_node_rank):
        method.return_value = 0
    for method in (context.get_world_size, context.get_local_world_size):
        method.return_value = 1
    monkeypatch.setattr(ray.train, "get_context", lambda: context)
    monkeypatch.setattr(ray.util, "get_node_ip_address", lambda: "127.0.0.1")
    monkeypatch.setattr(rendezvous, "get_device", lambda: torch.device("cpu"))

    def start_backend(node_ids):
        config = rendezvous.RendezvousConfig()
        config.backend_cls().on_start(worker_group(node_ids), config)

    with patch.dict(os.environ):
        yield start_backend
    if dist.is_initialized():
        dist.destroy_process_group()


def test_workers_on_one_machine_meet_through_a_file(start):
    with patch.object(dist, "init_process_group", wraps=dist.init_process_group) as init:
        start(["a", "a"])
    assert init.call_args.kwargs["init_method"].startswith("file://")
    assert dist.get_backend() == "gloo"
    assert os.environ["LOCAL_RANK"] == "0"
    assert os.environ["GLOO_SOCKET_IFNAME"].startswith("lo")


def test_workers_on_several_machines_meet_at_the_first_ones_address(start):
    with patch.object(dist, "init_process_group") as init:
        start(["a", "b"])
    assert init.call_args.kwargs["init_method"].startswith("tcp://127.0.0.1:")
