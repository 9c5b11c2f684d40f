"""Two nodes that share only S3 and the tracking server, and what goes wrong there. Each test builds on the first."""

import re
import subprocess
import threading
import time
from collections import Counter

import psutil
import pytest
from mlflow import MlflowClient

from poet.utils.files import file_digest, folder_digest, read_json_lines
from poet.utils.storage import Folder
from poet.workspace.layout import Workspace
from poet.workspace.services import start_s3
from tests.ops.lab import HEAD, MLFLOW, Lab
from tests.shop import small_workspace
from tests.support import ROOT, environment, run, set_params, wait_until

pytestmark = pytest.mark.ops
EPOCHS = 16
TRAIN = "train@shop-poet-0"
AS_IF_TORCH_HAD_THE_GPUS = """
from poet.cluster import connection
from poet.stages.__main__ import main

connection._nodes_with_cuda = list
main("train", "shop", "poet", "0")
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory, small_shop, tiny_backbone, without_java):
    root = tmp_path_factory.mktemp("head")
    small_workspace(
        root, tiny_backbone, "--catalog", small_shop / "catalog.csv", epochs=EPOCHS, patience=EPOCHS, workers=2
    )
    with pytest.MonkeyPatch.context() as patch, Lab(Workspace(root)) as lab:
        lab.start_all(patch)
        lab.root = root
        lab.env |= without_java
        lab.first_run = run(root, "dvc", "repro", **lab.env)
        lab.weights = weights(lab)
        lab.features = folder_digest(root / "data/features")
        yield lab


def weights(lab):
    return file_digest(lab.root / "models/shop/poet/0/weights.safetensors")


def cell_runs():
    client = MlflowClient(MLFLOW)
    return client.search_runs([client.get_experiment_by_name("shop (synthetic)").experiment_id])


def disturbed(lab, stage, when, fault):
    """Run a stage again, and call `fault` once its output holds `when`. Return the output and whether it finished."""
    command = ["dvc", "repro", "--force", "--single-item", stage]
    lines = []
    with psutil.Popen(
        command,
        cwd=lab.root,
        env=environment(**lab.env, PYTHONUNBUFFERED="1"),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as dvc:
        for line in dvc.stdout:
            lines.append(line)
            if fault and when in line:
                fault(dvc)
                fault = None
    assert fault is None, "".join(lines)
    return "".join(lines), dvc.returncode == 0


def survives(lab, fault, by_itself=True):
    for earlier in cell_runs():
        MlflowClient(MLFLOW).delete_run(earlier.info.run_id)
    output, finished = disturbed(lab, TRAIN, "epoch 4 ", fault)
    assert finished == by_itself, output
    if not finished:  # forced, since DVC would otherwise restore the undisturbed run's model
        output += run(lab.root, "dvc", "repro", "--force", "--single-item", TRAIN, **lab.env)
    output += run(lab.root, "dvc", "repro", **lab.env) + run(lab.root, "poet", "publish", **lab.env)
    shown = Counter(map(int, re.findall(r"  epoch (\d+) ", output)))
    assert weights(lab) == lab.weights and EPOCHS in shown and shown.total() <= EPOCHS + 1, output
    (continued,) = cell_runs()
    curve = MlflowClient(MLFLOW).get_metric_history(continued.info.run_id, "val/loss")
    assert continued.info.status == "FINISHED" and sorted(point.step for point in curve) == list(range(1, EPOCHS + 1))


def test_extraction_training_and_captioning_run_on_the_nodes(lab, small_shop):
    assert "extracted 90" in lab.first_run and "is the first champion" in lab.first_run
    assert not list(lab.root.glob(".poet/features/*")) and not (lab.root / ".poet/mlflow/mlflow.db").exists()
    for number in (2, 3):
        home = f"/proc/{lab.running[f'node{number}'].pid}/root"
        assert not run(".", "ls", f"{home}{ROOT}/poet")
        assert "items.jsonl" in run(".", "find", f"{home}{lab.root.parent}/home/.cache/poet")
    run(lab.root, "poet", "caption", small_shop / "catalog.csv", "--out", "../captions.jsonl", **lab.env)
    assert sum("连衣裙" in row["caption"] for row in read_json_lines(lab.root.parent / "captions.jsonl")) == 90


def test_a_killed_extraction_worker(lab):
    Folder("s3://poet/features").remove()

    def kill_a_worker(_):
        wait_until(lambda: lab.workers(2, "ray::_extract"), 60)
        lab.workers(2, "ray::_extract")[0].kill()

    output, finished = disturbed(lab, "features@shop", "Running stage", kill_a_worker)
    assert finished and "extracted 90, reused 0, set aside 0" in output
    assert folder_digest(lab.root / "data/features") == lab.features


def test_a_killed_training_worker(lab):
    survives(lab, lambda _: lab.workers(3, "ray::RayTrainWorker")[0].kill())


def test_a_killed_driver(lab):
    def kill_all(dvc):
        for process in (*dvc.children(recursive=True), dvc):
            process.kill()

    survives(lab, kill_all, by_itself=False)


def test_a_lost_node_that_is_replaced(lab):
    def replace_node(_):
        lab.stop("node2")
        lab.start_node(4)

    survives(lab, replace_node)


def test_mlflow_and_s3_away_for_a_minute(lab):
    def return_later():
        time.sleep(60)
        start_s3(lab, 8333, HEAD)
        lab.start_mlflow()

    def go_away(_):
        lab.stop("mlflow")
        lab.stop("s3")
        threading.Thread(target=return_later).start()

    survives(lab, go_away)


def test_one_setting_puts_a_worker_on_every_gpu(lab):
    """Ray's logical GPUs: the placement is real, and the arithmetic runs on the CPU."""
    for number, gpus in ((5, 2), (6, 1)):
        lab.start_node(number, gpus)
    set_params(lab.root, train={"workers": "auto", "epochs": 4})
    command = ["python", "-c", AS_IF_TORCH_HAD_THE_GPUS]
    with subprocess.Popen(command, cwd=lab.root, env=environment(**lab.env), stdout=subprocess.PIPE, text=True) as job:
        assert any("epoch 1 " in line for line in job.stdout)
        placed = {number: len(lab.workers(number, "ray::RayTrainWorker")) for number in (3, 4, 5, 6)}
        job.communicate()
    assert job.returncode == 0 and placed == {3: 0, 4: 0, 5: 2, 6: 1}


def test_gpus_that_torch_cannot_use_count_for_nothing(lab):
    output = run(lab.root, "dvc", "repro", "--force", "--single-item", TRAIN, **lab.env)
    assert "torch cannot use the GPUs of 2 of Ray's nodes" in output and "workers: 4" in output
