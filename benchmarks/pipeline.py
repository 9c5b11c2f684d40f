"""What the platform adds to the model's own work."""

import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks.commands import run, server
from benchmarks.model import random_sample, training_jobs
from benchmarks.timing import Options, Row, median_seconds, row
from poet.settings import change_settings
from poet.utils.files import read_json, write_json
from poet.workspace.services import free_ports

TRAINING_VIDEOS, EPOCHS = 768, 3
MATRIX = "poet,aa-mplstm,aa-salstm,unified-transformer,pointernet,nearest"


def _write_release(folder: Path) -> None:
    """Random features and text at the paper's sizes, in its 65 : 5 proportion of training to validation."""
    rng, index = np.random.default_rng(0), {}
    for name in ("frames", "parts"):
        (folder / name).mkdir(parents=True)
    for i, split in enumerate([0] * TRAINING_VIDEOS + [1] * (TRAINING_VIDEOS // 13) + [2]):
        np.save(folder / "frames" / f"{i}.npy", rng.normal(size=(30, 128)).astype(np.float16))
        np.save(folder / "parts" / f"{i}.npy", rng.normal(size=(30, 8, 64)).astype(np.float16))
        words, aspects = ([f"w{n}" for n in rng.choice(5000, count, replace=False)] for count in (30, 12))
        index[i] = {"attributes": aspects, "title": words, "split": split}
    write_json(folder / "index.json", index)


def epoch(options: Options) -> Iterator[Row]:
    """From one epoch's checkpoint to the next, so with reading from disk, validation, the checkpoint and MLflow."""
    with TemporaryDirectory() as scratch:
        _write_release(release := Path(scratch, "release"))
        run(
            Path(scratch),
            "poet",
            "init",
            root := Path(scratch, "w"),
            "--features",
            f"random={release}",
            "--models=poet",
        )
        changes = {
            "model.width": 512,
            "text.min_count": 1,
            "train.epochs": EPOCHS,
            "train.batch_size": options.batch_size,
        }
        change_settings(root / "params.yaml", changes)
        step, _ = training_jobs([random_sample(options.batch_size)], "auto")
        step()
        (before,) = median_seconds(step)
        run(root, "dvc", "repro", "train")
        (after,) = median_seconds(step)
        history = read_json(root / "models/random/poet/0/training.json")["history"]
    seconds = float(np.mean([epoch["seconds"] for epoch in history[1:]]))
    bare = 2 * options.batch_size / (before + after)
    yield row("epoch", TRAINING_VIDEOS / seconds, bare, "videos/s", first_epoch_seconds=history[0]["seconds"])


def matrix(_: Options) -> Iterator[Row]:
    """Six models on the sample, from features that exist, to the report and the registry."""
    with TemporaryDirectory() as scratch:
        first, second = Path(scratch, "sequential"), Path(scratch, "flow")
        run(Path(scratch), "poet", "init", first, f"--models={MATRIX}")
        run(first, "dvc", "repro", "text", "features")
        shutil.copytree(first, second)
        sequential = run(first, "dvc", "repro").seconds
        with server(
            second,
            "up",
            *(f"--{name}-port={port}" for name, port in zip(("mlflow", "prefect"), free_ports(2), strict=True)),
        ):
            env = dict(word.split("=", 1) for word in shlex.split((second / ".poet/env").read_text())[1::2])
            psutil.cpu_percent()
            flow = run(second, "prefect", "deployment", "run", "poet/matrix", "--watch", "--watch-interval=1", **env)
            yield row("matrix", flow.seconds, sequential, "s", cores_busy=psutil.cpu_percent() / 100)
