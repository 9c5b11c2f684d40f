"""Training on a Ray cluster, and beside other programs."""

import os
import signal
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import pytest
import torch

from poet.settings import Cluster
from poet.training.checkpoint import CheckpointStore
from poet.training.events import EpochDone, Started
from poet.training.job import TrainingJob
from poet.utils.storage import Folder
from tests.support import ROOT, run
from tests.toy import ROWS, Toy, fit

BESIDE_OTHER_PROGRAMS = """
import os, subprocess, threading, time
import psutil, torch
from poet.utils.devices import select_device

os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
select_device()
others = [subprocess.Popen(["timeout", "60", "sh", "-c", "while :; do :; done"]) for _ in range(2)]
try:
    while threading.active_count() < 3 and others[0].poll() is None:
        time.sleep(0.1)
    time.sleep(0.5)
    before, numbers = psutil.Process().num_ctx_switches().voluntary, torch.ones(2**17)
    for _ in range(500):
        numbers += 1
        sum(range(2000))
    print(psutil.Process().num_ctx_switches().voluntary - before)
finally:
    for other in others:
        other.terminate()
"""


@dataclass(frozen=True)
class DiesOnce(TrainingJob):
    """A job whose second worker kills itself after the third epoch, the first time that it gets there."""

    marker: Path = Path()

    def run(self, device, checkpoints, listener):
        def listen(event):
            listener(event)
            is_due = isinstance(event, EpochDone) and event.epoch == 3
            if is_due and torch.distributed.get_rank() and not self.marker.exists():
                self.marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)

        return super().run(device, checkpoints, listen)


@pytest.mark.parametrize(
    ("nodes", "workers", "expected"),
    [
        ([(2, 0)], 2, (2, {"CPU": 1})),
        ([(16, 0)], 2, (2, {"CPU": 8})),
        ([(1, 0)], 2, (2, {"CPU": 0.5})),
        ([(3, 0), (3, 0)], 3, (3, {"CPU": 1})),
        ([(0, 0), (4, 0), (8, 0)], "auto", (2, {"CPU": 4})),
        ([(8, 1)], 2, (1, {"CPU": 1, "GPU": 1})),
        ([(0, 0), (2, 4), (16, 2)], "auto", (6, {"CPU": 0.5, "GPU": 1})),
    ],
)
def test_workers_always_fit_the_cluster(nodes, workers, expected):
    from poet.cluster.connection import Node, RayCluster
    from poet.cluster.training import make_scaling_config

    config = make_scaling_config(workers, RayCluster("", [Node(*node) for node in nodes]))
    assert (config.num_workers, config.resources_per_worker) == expected


@pytest.mark.parametrize(
    ("nodes", "cells", "threads"),
    [([(0, 0), (4, 0)], 1, 4), ([(64, 0)], 1, 8), ([(8, 0), (8, 0)], 5, 2), ([(2, 0)], 6, 1), ([(16, 1)], 1, 1)],
)
def test_cells_share_out_a_clusters_cpus(nodes, cells, threads):
    from poet.cluster.connection import Node, RayCluster
    from poet.cluster.training import threads_per_cell

    assert threads_per_cell(RayCluster("", [Node(*node) for node in nodes]), cells) == threads


@pytest.mark.slow
def test_two_ray_train_workers_update_as_one_does_even_when_one_is_killed(tmp_path, monkeypatch):
    from poet.cluster.training import train_on_cluster

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    # As in a program that imported Ray before Poet.
    monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", True)
    # 21 ragged captions in batches of 5: shares of 2 and 3, and a last batch that leaves one worker nothing.
    alone = Toy(tmp_path, ROWS * 3).job(epochs=5, batch_size=5, lr=0.003, label_smoothing=0.1)
    for_two = replace(alone, settings=alone.settings.model_copy(update={"workers": 2}))
    shared = DiesOnce(**vars(for_two), marker=tmp_path / "died")
    listening = set()

    def note_listeners(event):
        if isinstance(event, EpochDone) and event.epoch == 1:
            for process in psutil.Process().children(recursive=True):
                listening.update(c.laddr.ip for c in process.net_connections() if c.status == psutil.CONN_LISTEN)

    together = train_on_cluster(shared, CheckpointStore(Folder(tmp_path / "checkpoints")), note_listeners, Cluster())
    expected = fit(alone)

    assert shared.marker.exists() and together.best_epoch == expected.best_epoch > 3
    for found, wanted in zip(together.history, expected.history, strict=True):
        assert found | {"seconds": 0} == pytest.approx(wanted | {"seconds": 0}, rel=1e-4)
    torch.testing.assert_close(together.best_weights, expected.best_weights, atol=1e-4, rtol=1e-3)
    assert listening and listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine whose GPU torch cannot use")
def test_a_gpu_that_torch_cannot_use_leaves_a_cell_all_cpus(tmp_path, monkeypatch, caplog):
    from poet.cluster.training import train_on_cluster

    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 2, "GPU": 1}')
    events = []
    job = Toy(tmp_path, ROWS).job(epochs=1)
    train_on_cluster(job, CheckpointStore(Folder(tmp_path / "checkpoints")), events.append, Cluster())
    assert events[0] == Started("cpu (threads: 2)", workers=1) and "torch cannot use the GPUs" in caplog.text


@pytest.mark.slow
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_threads_sleep_between_operations_while_other_programs_run():
    sleeps = int(run(ROOT, sys.executable, "-c", BESIDE_OTHER_PROGRAMS, OMP_NUM_THREADS="2"))
    assert sleeps > 100  # spinning threads make next to none
