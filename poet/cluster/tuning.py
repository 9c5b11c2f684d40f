"""Trains a search's trials under Ray Tune, which stops the unpromising ones early (ASHA; Li et al., MLSys 2020)."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal
from unittest.mock import patch

import torch
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler

from poet.cluster.connection import ray_cluster
from poet.cluster.training import RESTARTS, run_storage, stage_job, threads_per_cell
from poet.errors import PoetError
from poet.settings import Cluster
from poet.training.checkpoint import CheckpointStore
from poet.training.events import EpochDone, Event
from poet.training.job import TrainingJob
from poet.training.validation import Metrics, best_validation, selection_score
from poet.utils.devices import select_device
from poet.utils.storage import Folder

GRACE_SHARE = 0.2  # of the epochs, which every trial gets
REDUCTION_FACTOR = 3  # at each rung the best third go on, until three times as many epochs have passed
NO_EPOCH_LIMIT = 100_000  # a trial ends by its own settings
TUNE_VARIABLES = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # MLflow has the curves
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # under which Ctrl-C would look like the end of the search
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # an outcome has no score, nor has an epoch of hrl's critic
    "RAY_AIR_NEW_OUTPUT": "0",  # which prints a banner at any verbosity
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # a setting may name a folder by a relative path
}


@dataclass(frozen=True)
class TrialJob:
    job: TrainingJob
    checkpoints: CheckpointStore
    finished_history: Sequence[Metrics]  # if an earlier run has finished it, and else empty


@dataclass(frozen=True)
class TrialEnded:
    outcome: Literal["complete", "stopped early", "failed"]
    error: str = ""


TrialEvent = EpochDone | TrialEnded
TrialListener = Callable[[int, TrialEvent], None]  # it gets the trial's index


def run_trials(trials: Sequence[TrialJob], listener: TrialListener, scratch: Folder, settings: Cluster) -> None:
    """Train the trials side by side, each on one worker. `listener` gets their events in this process.

    A trial first reports the epochs that it ran before, so a resumed search judges new trials against them.
    """
    with ray_cluster() as cluster, patch.dict(os.environ, TUNE_VARIABLES):
        trials = [replace(trial, job=stage_job(trial.job, cluster)) for trial in trials]
        at_once = min(len(trials), cluster.max_concurrent_cells(1, settings.gpu_per_cell))
        threads = threads_per_cell(cluster, at_once)
        resources = {"cpu": threads, "gpu": settings.gpu_per_cell if cluster.gpus else 0}
        trainable = tune.with_resources(tune.with_parameters(_train, trials=trials, threads=threads), resources)

        grace_epochs = math.ceil(GRACE_SHARE * trials[0].job.settings.epochs)
        scheduler = ASHAScheduler("epoch", "score", "max", NO_EPOCH_LIMIT, grace_epochs, REDUCTION_FACTOR)
        tune_config = tune.TuneConfig(scheduler=scheduler, max_concurrent_trials=at_once, reuse_actors=True)
        run_config = tune.RunConfig(
            name="ray",
            callbacks=[_Relay(listener)],
            failure_config=tune.FailureConfig(max_failures=RESTARTS),
            verbose=0,
            **run_storage(scratch),
        )
        indices = {"index": tune.grid_search(range(len(trials)))}
        try:
            tune.Tuner(trainable, param_space=indices, tune_config=tune_config, run_config=run_config).fit()
        except tune.TuneError as error:  # it wraps whatever the listener raised
            raise error.__context__ or error from None
        finally:
            scratch.remove()


def _train(config: dict[str, int], trials: Sequence[TrialJob], threads: int) -> None:
    torch.set_num_threads(threads)
    trial = trials[config["index"]]
    history: list[Metrics] = []

    def report(metrics: Metrics) -> None:
        history.append(metrics)
        result: dict[str, Any] = {"epoch": len(history), "metrics": metrics}
        if best := best_validation(history):  # the best so far, as one epoch's CIDEr is noisy
            result["score"] = selection_score(best)
        tune.report(result)

    def listen(event: Event) -> None:
        if isinstance(event, EpochDone):
            report(event.metrics)

    checkpoint = None if trial.finished_history else trial.checkpoints.latest()
    for metrics in checkpoint.history if checkpoint else trial.finished_history:
        report(metrics)
    try:
        if not trial.finished_history:
            trial.job.run(select_device(), trial.checkpoints, listen)
    except PoetError as error:  # such as a rate that diverges, which a restart would meet again
        tune.report({"outcome": "failed", "error": str(error)})
    else:
        tune.report({"outcome": "complete"})


class _Relay(tune.Callback):
    """Turns Tune's results into events."""

    def __init__(self, listener: TrialListener) -> None:
        self.listener = listener

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks, but only to restore a search, which Poet does by itself

    def on_trial_result(self, iteration: int, trials: list[Trial], trial: Trial, result: Any, **info: Any) -> None:
        if "outcome" not in result:
            self.listener(trial.config["index"], EpochDone(result["epoch"], result["metrics"]))

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        last = trial.last_result
        self.listener(trial.config["index"], TrialEnded(last.get("outcome", "stopped early"), last.get("error", "")))

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        last_line = str(trial.get_error()).strip().rpartition("\n")[2]
        self.listener(trial.config["index"], TrialEnded("failed", last_line))
