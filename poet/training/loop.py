"""The training loop: the same code for every phase, alone or as one of several data-parallel workers."""

import time
from dataclasses import dataclass, field

import numpy as np
import torch

from poet.errors import PoetError
from poet.models.phases import Phase
from poet.settings import Train
from poet.training.checkpoint import Checkpoint, Checkpoints
from poet.training.courses import Course
from poet.training.events import EpochDone, Listener, StepsDone
from poet.training.lessons import Lessons
from poet.training.team import Team
from poet.training.update import Updater, learning_rate
from poet.training.validation import Validator, merit


@dataclass
class Trainer:
    lessons: Lessons
    validate: Validator
    settings: Train
    seed: int
    checkpoints: Checkpoints
    listener: Listener
    team: Team
    _lap: float = field(default_factory=time.perf_counter)

    def fit(self, courses: list[Course]) -> Checkpoint:
        """Carries on from the latest checkpoint."""
        model, settings, state = self.lessons.model, self.settings, self.checkpoints.latest() or Checkpoint()
        if state.weights:
            model.load_state_dict(state.weights)
        for number, course in list(enumerate(courses))[state.course :]:
            updater = Updater(model, settings.weight_decay, settings.feature_dropout, settings.precision, self.team)
            if number > state.course:
                state.course, state.earlier_epochs = number, len(state.history)
                model.load_state_dict(state.best_weights or state.weights)
            elif state.optimizer:
                updater.optimizer.load_state_dict(state.optimizer)
            while not self._finished(course, state):
                self._epoch(course, updater, state)
        return state

    def _finished(self, course: Course, state: Checkpoint) -> bool:
        """Out of epochs, or out of patience. CIDEr is noisy, so a falling loss counts as progress too."""
        own = state.history[state.earlier_epochs :]
        losses = [metrics.get("val/loss", -number) for number, metrics in enumerate(own)]
        last_progress = max(state.best_epoch - state.earlier_epochs, int(np.argmin(losses)) + 1) if own else 0
        return len(own) >= course.epochs or len(own) - last_progress >= self.settings.patience * len(course.phases)

    def _epoch(self, course: Course, updater: Updater, state: Checkpoint) -> None:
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

    def _steps(self, course: Course, phase: Phase, updater: Updater, state: Checkpoint) -> float:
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
                seeds = np.random.SeedSequence([self.seed, epoch, self.team.rank, step])
                torch.manual_seed(int(seeds.generate_state(1)[0]))
            mine = self.team.share(batches[step].tolist())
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
