"""What the platform adds to the model's own work."""

import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks.commands import run, server
from benchmarks.model import random_sample, training_jobs
from benchmarks.timing import Options, Row, median_seconds, row
from poet.settings import change_settings
from poet.utils.files import read_json, write_json
from poet.workspace.services import free_ports

TRAINING_VIDEOS = 768
VALIDATION_VIDEOS = TRAINING_VIDEOS // 13  # the paper's proportion is 65 : 5
EPOCHS = 3
MATRIX_MODELS = "poet,aa-mplstm,aa-salstm,unified-transformer,pointernet,nearest"

# The paper's sizes.
FRAME_FEATURES = (30, 128)
PART_FEATURES = (30, 8, 64)
VOCABULARY_SIZE = 5000
WORDS_PER_CAPTION = 30
ASPECTS_PER_VIDEO = 12
MODEL_WIDTH = 512


def epoch(options: Options) -> Iterator[Row]:
    """Time a whole epoch of the train stage against the bare training step, which is timed before and after.

    An epoch runs from one checkpoint to the next, so it includes reading from disk, validation, saving and MLflow.
    """
    with TemporaryDirectory() as scratch:
        release = Path(scratch, "release")
        root = Path(scratch, "workspace")
        _write_release(release)
        run(Path(scratch), "poet", "init", root, "--features", f"random={release}", "--models=poet")
        changes = {
            "model.width": MODEL_WIDTH,
            "text.min_count": 1,
            "train.epochs": EPOCHS,
            "train.batch_size": options.batch_size,
        }
        change_settings(root / "params.yaml", changes)

        step, _ = training_jobs([random_sample(options.batch_size)], "auto")
        step()
        (step_seconds_before,) = median_seconds(step)
        run(root, "dvc", "repro", "train")
        (step_seconds_after,) = median_seconds(step)
        history = read_json(root / "models/random/poet/0/training.json")["history"]

    first_epoch_seconds, *later_seconds = (metrics["seconds"] for metrics in history)
    stage_rate = TRAINING_VIDEOS / fmean(later_seconds)
    bare_rate = options.batch_size / fmean([step_seconds_before, step_seconds_after])
    yield row("epoch", stage_rate, bare_rate, "videos/s", first_epoch_seconds=first_epoch_seconds)


def matrix(_: Options) -> Iterator[Row]:
    """Time the matrix flow against `dvc repro`: six models on the sample, from features to report and registry."""
    with TemporaryDirectory() as scratch:
        dvc_root = Path(scratch, "sequential")
        flow_root = Path(scratch, "flow")
        run(Path(scratch), "poet", "init", dvc_root, f"--models={MATRIX_MODELS}")
        run(dvc_root, "dvc", "repro", "text", "features")
        shutil.copytree(dvc_root, flow_root)
        sequential = run(dvc_root, "dvc", "repro")

        mlflow_port, prefect_port = free_ports(2)
        with server(flow_root, "up", f"--mlflow-port={mlflow_port}", f"--prefect-port={prefect_port}"):
            env = _read_exports(flow_root / ".poet/env")
            psutil.cpu_percent()  # the next call measures from here
            flow = run(flow_root, "prefect", "deployment", "run", "poet/matrix", "--watch", "--watch-interval=1", **env)
            yield row("matrix", flow.seconds, sequential.seconds, "s", cores_busy=psutil.cpu_percent() / 100)


def _write_release(folder: Path) -> None:
    """Write random features and text at the paper's sizes, in the layout of its released data."""
    for name in ("frames", "parts"):
        (folder / name).mkdir(parents=True)
    rng = np.random.default_rng(0)

    def random_words(count: int) -> list[str]:
        return [f"w{number}" for number in rng.choice(VOCABULARY_SIZE, count, replace=False)]

    train, val, test = range(3)  # as a release numbers its splits
    index = {}
    for number, split in enumerate([train] * TRAINING_VIDEOS + [val] * VALIDATION_VIDEOS + [test]):
        np.save(folder / "frames" / f"{number}.npy", rng.normal(size=FRAME_FEATURES).astype(np.float16))
        np.save(folder / "parts" / f"{number}.npy", rng.normal(size=PART_FEATURES).astype(np.float16))
        words = random_words(WORDS_PER_CAPTION)
        aspects = random_words(ASPECTS_PER_VIDEO)
        index[number] = {"attributes": aspects, "title": words, "split": split}
    write_json(folder / "index.json", index)


def _read_exports(script: Path) -> dict[str, str]:
    """Return the variables of a shell script that holds only lines of `export NAME=VALUE`."""
    assignments = shlex.split(script.read_text())[1::2]
    return dict(assignment.split("=", 1) for assignment in assignments)
