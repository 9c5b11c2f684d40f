"""The training loop: the same code for every objective, alone or as one of several data-parallel workers."""

import math
import time
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from poet.errors import PoetError
from poet.models.interface import Batch, CaptionModel
from poet.models.layers import dropout
from poet.settings import Train
from poet.training.checkpoint import Checkpoint, CheckpointStore
from poet.training.data import BatchLoader
from poet.training.distributed import ProcessGroup
from poet.training.events import EpochDone, Listener, StepsDone
from poet.training.objectives import Objective, TrainingBatch, cross_entropy, self_critical
from poet.training.validation import Validator, merit
from poet.utils.devices import autocast

# The order of training: what a model must learn first, then cross-entropy, then reinforcement.

PRETRAINING_EPOCHS, PRETRAINING_LR = 3, 0.01


@dataclass(frozen=True)
class TrainingStage:
    """Epochs under one optimiser and one schedule, starting from the best weights so far."""

    phases: list[Objective]  # they take turns, an epoch each
    epochs: int
    lr: float

    @property
    def is_rewarded(self) -> bool:
        return self.phases[0].is_rewarded


def plan_stages(model: CaptionModel, settings: Train, is_self_critical: bool) -> list[TrainingStage]:
    courses = [TrainingStage([phase], PRETRAINING_EPOCHS, PRETRAINING_LR) for phase in model.pretraining()]
    courses.append(TrainingStage([cross_entropy(model, settings.label_smoothing)], settings.epochs, settings.lr))
    rewarded = [model.reinforcement(settings), [self_critical(model, settings)] * is_self_critical]
    # `rl_epochs` counts the first phase's, so a worker gets as many with a manager as without.
    return courses + [
        TrainingStage(phases, settings.rl_epochs * len(phases) // phases.count(phases[0]), settings.rl_lr)
        for phases in rewarded
        if phases
    ]


# One step of the optimiser.

MAX_GRADIENT_NORM = 1.0
WARM_UP_SHARE = 0.05


def learning_rate(peak: float, step: int, planned: int) -> float:
    """A linear rise, then half a cosine."""
    return peak * min(1, (step + 1) / (WARM_UP_SHARE * planned)) * (1 + math.cos(math.pi * step / planned)) / 2


class Updater:
    def __init__(
        self, model: CaptionModel, weight_decay: float, feature_dropout: float, precision: str, group: ProcessGroup
    ) -> None:
        self.model, self.feature_dropout, self.precision, self.group = model, feature_dropout, precision, group
        groups = [
            {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": weight_decay},
            {"params": [p for p in model.parameters() if p.dim() <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(groups, fused=True)

    def begin(self, phase: Objective) -> None:
        """The optimiser skips what has no gradient, so a frozen weight does not even decay."""
        self.model.train(not phase.is_rewarded).requires_grad_(False).zero_grad()
        for parameter in phase.parameters:
            parameter.requires_grad_()

    def step(self, phase: Objective, lesson: TrainingBatch | None, lr: float, words_per_batch: float) -> Tensor:
        """One update from this worker's share of a batch. Gives the two sums of the phase's figure for the whole batch.

        Shares are summed, not averaged, so the update does not depend on how the batch was dealt.
        """
        self.optimizer.zero_grad()
        sums = torch.zeros(2, device=self.model.device)
        if lesson:
            batch = drop_features(lesson.batch, 0 if phase.is_rewarded else self.feature_dropout)
            with autocast(sums.device, self.precision):
                loss, ratio = phase.teach(lesson._replace(batch=batch))
            (loss / words_per_batch).backward()
            sums += torch.stack(ratio).detach()
        gradients = [_gradient(parameter) for parameter in phase.parameters]
        self.group.add_up([sums, *gradients])
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        # The fused optimiser divides by this as it goes, which clips without another pass over the gradients.
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
        self.optimizer.grad_scale = (norm / MAX_GRADIENT_NORM).clamp(min=1)  # type: ignore[attr-defined]
        self.optimizer.step()
        return sums


def _gradient(parameter: Tensor) -> Tensor:
    if parameter.grad is None:  # a worker with no share of the batch adds zeros
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad


def drop_features(batch: Batch, share: float) -> Batch:
    """The same dimensions go in every frame, since a neighbouring frame would give them back."""
    if not share:
        return batch
    frames, parts = (x * dropout(torch.ones_like(x[:, :1]), share) for x in (batch.frames, batch.parts))
    return batch._replace(frames=frames, parts=parts)


# The training loop: the same code for every phase, alone or as one of several data-parallel workers.


@dataclass
class TrainingLoop:
    lessons: BatchLoader
    validate: Validator
    settings: Train
    seed: int
    checkpoints: CheckpointStore
    listener: Listener
    group: ProcessGroup
    _lap: float = field(default_factory=time.perf_counter)

    def fit(self, courses: list[TrainingStage]) -> Checkpoint:
        """Carries on from the latest checkpoint."""
        model, settings, state = self.lessons.model, self.settings, self.checkpoints.latest() or Checkpoint()
        if state.weights:
            model.load_state_dict(state.weights)
        for number, course in list(enumerate(courses))[state.course :]:
            updater = Updater(model, settings.weight_decay, settings.feature_dropout, settings.precision, self.group)
            if number > state.course:
                state.course, state.earlier_epochs = number, len(state.history)
                model.load_state_dict(state.best_weights or state.weights)
            elif state.optimizer:
                updater.optimizer.load_state_dict(state.optimizer)
            while not self._finished(course, state):
                self._epoch(course, updater, state)
        return state

    def _finished(self, course: TrainingStage, state: Checkpoint) -> bool:
        """Out of epochs, or out of patience. CIDEr is noisy, so a falling loss counts as progress too."""
        own = state.history[state.earlier_epochs :]
        losses = [metrics.get("val/loss", -number) for number, metrics in enumerate(own)]
        last_progress = max(state.best_epoch - state.earlier_epochs, int(np.argmin(losses)) + 1) if own else 0
        return len(own) >= course.epochs or len(own) - last_progress >= self.settings.patience * len(course.phases)

    def _epoch(self, course: TrainingStage, updater: Updater, state: Checkpoint) -> None:
        phase = course.phases[(len(state.history) - state.earlier_epochs) % len(course.phases)]
        metrics = {f"train/{phase.measure}": self._steps(course, phase, updater, state), **self.validate(phase)}
        start, self._lap = self._lap, time.perf_counter()
        state.history.append(metrics | {"seconds": self._lap - start})  # with the last epoch's checkpoint
        best = state.history[state.best_epoch - 1] if state.best_epoch else None
        if not phase.check and (not best or merit(metrics, course.is_rewarded) > merit(best, course.is_rewarded)):
            state.best_epoch = len(state.history)
            state.temperature = self.settings.rl_temperature if course.is_rewarded else 1
            state.best_weights = {name: w.to("cpu", copy=True) for name, w in self.lessons.model.state_dict().items()}
        self._save(state, updater, steps=0, sums=[0.0, 0.0])
        self.listener(EpochDone(len(state.history), state.history[-1]))

    def _steps(self, course: TrainingStage, phase: Objective, updater: Updater, state: Checkpoint) -> float:
        settings, examples, epoch = self.settings, self.lessons.examples, len(state.history) + 1
        batches = examples.shuffled(settings.batch_size, self.seed, epoch, once_per_item=course.is_rewarded)
        # A policy gradient is left large, so that clipping gives every step the same norm: its spikes ruin a model.
        words_per_batch = 1 if course.is_rewarded else int(examples.lengths.sum()) / len(batches)
        before, planned = (epoch - 1 - state.earlier_epochs) * len(batches), course.epochs * len(batches)
        sums = torch.tensor(state.sums, dtype=torch.float64, device=self.lessons.model.device)
        updater.begin(phase)
        for step in range(state.steps, len(batches)):
            if step % settings.checkpoint_steps == 0:
                if step > state.steps:
                    self._save(state, updater, step, sums.tolist())
                # Seeded at each checkpoint, so that a resumed run draws what an undisturbed one would.
                seeds = np.random.SeedSequence([self.seed, epoch, self.group.rank, step])
                torch.manual_seed(int(seeds.generate_state(1)[0]))
            mine = self.group.share(batches[step].tolist())
            lesson = self.lessons.of(mine) if mine else None
            sums += updater.step(phase, lesson, learning_rate(course.lr, before + step, planned), words_per_batch)
            self.listener(StepsDone(before + step + 1, planned))
        if not (sums.isfinite().all() and all(parameter.isfinite().all() for parameter in phase.parameters)):
            setting = "train.rl_lr" if course.is_rewarded else "train.lr"
            raise PoetError(f"the loss stopped being finite in epoch {epoch}; lower {setting}")
        return (sums[0] / sums[1].clamp(min=1)).item()

    def _save(self, state: Checkpoint, updater: Updater, steps: int, sums: list[float]) -> None:
        state.weights, state.optimizer = self.lessons.model.state_dict(), updater.optimizer.state_dict()
        state.steps, state.sums = steps, sums
        self.checkpoints.save(state)
