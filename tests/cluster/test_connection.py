"""How work fits on a cluster, and what a local Ray is started with. No Ray runs."""

import inspect

import pytest
import ray

from poet.cluster.connection import Node, RayCluster, _private_home


def cluster(*nodes):
    return RayCluster("", [Node(*node) for node in nodes])


@pytest.mark.parametrize(
    ("nodes", "workers", "cells"),
    [
        ([(8, 0)], 1, 8),
        ([(8, 0)], 3, 2),
        ([(2, 0)], 4, 1),
        ([(0, 0), (4, 0), (4, 0)], "auto", 4),
        ([(16, 2)], 1, 8),
        ([(16, 4)], 2, 2),
        ([(16, 4)], "auto", 1),
    ],
)
def test_as_many_cells_run_at_once_as_fit_by_cpus_and_by_gpus(nodes, workers, cells):
    assert cluster(*nodes).max_concurrent_cells(workers, gpu_per_cell=0.25) == cells


def test_a_local_ray_gets_a_home_that_stops_its_probes_and_keeps_the_users_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/user")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    variables = _private_home(tmp_path)
    assert variables["HOME"] == str(tmp_path)
    assert variables["XDG_CACHE_HOME"] == "/home/user/.cache"
    assert (tmp_path / "ray_bootstrap_config.yaml").exists()


def test_ray_still_takes_the_private_option_for_its_temporary_folder():
    assert 'kwargs.pop("_temp_dir"' in inspect.getsource(ray.init)
