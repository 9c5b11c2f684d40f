"""The training loop: the same code for every objective, alone or as one of several data-parallel workers."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch

from poet.errors import PoetError
from poet.settings import Train
from poet.training.checkpoint import Checkpoint, CheckpointStore
from poet.training.distributed import ProcessGroup
from poet.training.events import EpochDone, Listener, StepsDone
from poet.training.objectives import Objective
from poet.training.optimizer import Optimizer
from poet.training.validation import selection_key

WARM_UP_SHARE = 0.05


@dataclass(frozen=True)
class TrainingStage:
    """Epochs under one optimiser and one schedule, starting from the best weights so far."""

    objectives: list[Objective]  # they take turns, an epoch each
    epochs: int
    lr: float

    @property
    def is_rl(self) -> bool:
        return self.objectives[0].is_rl


def learning_rate(peak: float, step: int, planned: int) -> float:
    """Return the rate for one of `planned` steps: a linear warm-up, then half a cosine."""
    warm_up = min(1, (step + 1) / (WARM_UP_SHARE * planned))
    return peak * warm_up * (1 + math.cos(math.pi * step / planned)) / 2


class Loader(Protocol):
    """The training split, in batches for one model."""

    @property
    def model(self) -> Any:
        """A module with a `device`."""

    @property
    def dataset(self) -> Any:
        """It has each example's `lengths`, and deals an epoch's batches of indices by `shuffled`."""

    def load(self, indices: Sequence[int]) -> Any:
        """Return the batch that the objectives take."""


class Validation(Protocol):
    def validate(self, objective: Objective) -> dict[str, float]:
        """Return an epoch's metrics, with "val/loss" among them."""


@dataclass
class TrainingLoop:
    """Runs stages of training with validation, early stopping and checkpoints."""

    loader: Loader
    validator: Validation
    settings: Train
    seed: int
    checkpoints: CheckpointStore
    listener: Listener
    group: ProcessGroup
    _epoch_start: float = field(default_factory=time.perf_counter)

    @property
    def model(self) -> Any:
        return self.loader.model

    def fit(self, stages: list[TrainingStage]) -> Checkpoint:
        """Run the stages, from the latest checkpoint if there is one, and return the final state.

        Raises PoetError if training diverges or a checkpoint cannot be saved.
        """
        settings = self.settings
        state = self.checkpoints.latest() or Checkpoint()
        if state.weights:
            self.model.load_state_dict(state.weights)

        for index in range(state.course, len(stages)):
            optimizer = Optimizer(
                self.model, settings.weight_decay, settings.feature_dropout, settings.precision, self.group
            )
            if index > state.course:
                state.start_stage(index)
                self.model.load_state_dict(state.best_weights or state.weights)
            elif state.optimizer:
                optimizer.adamw.load_state_dict(state.optimizer)
            while not self._is_finished(stages[index], state):
                self._run_epoch(stages[index], optimizer, state)
        return state

    def _is_finished(self, stage: TrainingStage, state: Checkpoint) -> bool:
        """Whether the stage is out of epochs or of patience."""
        epochs = len(state.stage_history)
        patience = self.settings.patience * len(stage.objectives)
        return epochs >= stage.epochs or epochs - _last_progress(state) >= patience

    def _run_epoch(self, stage: TrainingStage, optimizer: Optimizer, state: Checkpoint) -> None:
        objective = stage.objectives[len(state.stage_history) % len(stage.objectives)]
        metrics = {f"train/{objective.metric_name}": self._run_steps(stage, objective, optimizer, state)}
        metrics |= self.validator.validate(objective)

        now = time.perf_counter()
        metrics["seconds"] = now - self._epoch_start  # includes saving the previous epoch's checkpoint
        self._epoch_start = now
        state.history.append(metrics)

        if objective.validation_metric is None:
            self._keep_if_best(stage, state)
        self._save(state, optimizer, steps=0, sums=[0.0, 0.0])
        self.listener(EpochDone(len(state.history), metrics))

    def _run_steps(self, stage: TrainingStage, objective: Objective, optimizer: Optimizer, state: Checkpoint) -> float:
        """Train on the rest of the epoch's batches, and return the objective's metric over the whole epoch."""
        dataset = self.loader.dataset
        epoch = len(state.history) + 1
        batches = dataset.shuffled(self.settings.batch_size, self.seed, epoch, once_per_item=stage.is_rl)
        earlier_steps = len(state.stage_history) * len(batches)
        planned_steps = stage.epochs * len(batches)
        words_per_batch = int(dataset.lengths.sum()) / len(batches)
        # A policy gradient is left large, so that clipping gives every step the same norm: its spikes ruin a model.
        loss_divisor = 1 if stage.is_rl else words_per_batch

        sums = torch.tensor(state.sums, dtype=torch.float64, device=self.model.device)
        optimizer.prepare(objective)
        for step in range(state.steps, len(batches)):
            if step % self.settings.checkpoint_steps == 0:
                if step > state.steps:
                    self._save(state, optimizer, step, sums.tolist())
                self._reseed(epoch, step)
            indices = self.group.shard(batches[step].tolist())
            batch = self.loader.load(indices) if indices else None
            lr = learning_rate(stage.lr, earlier_steps + step, planned_steps)
            sums += optimizer.step(objective, batch, lr, loss_divisor)
            self.listener(StepsDone(earlier_steps + step + 1, planned_steps))

        if not all(tensor.isfinite().all() for tensor in (sums, *objective.parameters)):
            setting = "train.rl_lr" if stage.is_rl else "train.lr"
            remedy = ", or set train.precision to float32" if optimizer.scaler.is_enabled() else ""
            raise PoetError(f"the loss stopped being finite in epoch {epoch}; lower {setting}{remedy}")
        return (sums[0] / sums[1].clamp(min=1)).item()

    def _reseed(self, epoch: int, step: int) -> None:
        """Seed torch at each checkpoint, so that a resumed run draws what an undisturbed one would."""
        seeds = np.random.SeedSequence([self.seed, epoch, self.group.rank, step])
        torch.manual_seed(int(seeds.generate_state(1)[0]))

    def _keep_if_best(self, stage: TrainingStage, state: Checkpoint) -> None:
        if state.best_epoch:
            latest = selection_key(state.history[-1], stage.is_rl)
            best = selection_key(state.history[state.best_epoch - 1], stage.is_rl)
            if not latest > best:  # nor does NaN win
                return
        state.best_epoch = len(state.history)
        state.temperature = self.settings.rl_temperature if stage.is_rl else 1
        state.best_weights = {name: weight.to("cpu", copy=True) for name, weight in self.model.state_dict().items()}

    def _save(self, state: Checkpoint, optimizer: Optimizer, steps: int, sums: list[float]) -> None:
        state.weights = self.model.state_dict()
        state.optimizer = optimizer.adamw.state_dict()
        state.steps = steps
        state.sums = sums
        self.checkpoints.save(state)


def _last_progress(state: Checkpoint) -> int:
    """Return the stage's last epoch that brought progress. CIDEr is noisy, so a falling loss counts too."""
    if not state.stage_history:
        return 0
    # An objective with a metric of its own has no validation loss, and each of its epochs counts as progress.
    losses = [metrics.get("val/loss", -index) for index, metrics in enumerate(state.stage_history)]
    lowest_loss_epoch = int(np.argmin(losses)) + 1
    return max(state.best_epoch - state.earlier_epochs, lowest_loss_epoch)
