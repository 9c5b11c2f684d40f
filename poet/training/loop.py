"""The training loop: the same code alone, or as one of several data-parallel workers."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from poet.errors import PoetError
from poet.evaluation.metrics import MIN_ITEMS_FOR_CIDER, cider, tokenized
from poet.hardware import autocast
from poet.models.interface import Batch, CaptionModel
from poet.models.writing import GREEDY, write_captions
from poet.settings import Train
from poet.training.checkpoint import Checkpoint, Checkpoints
from poet.training.events import EpochDone, Listener, StepsDone
from poet.training.examples import Examples
from poet.training.team import Team

MAX_GRADIENT_NORM = 1.0
WARM_UP_SHARE = 0.05


def make_optimizer(model: CaptionModel, settings: Train) -> torch.optim.Optimizer:
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)  # a worker with no share of a batch adds zeros
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": settings.weight_decay},
        {"params": [p for p in model.parameters() if p.dim() <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, settings.lr, fused=True)


def train_step(
    model: CaptionModel,
    optimizer: torch.optim.Optimizer,
    share: tuple[Batch, Tensor] | None,
    words_per_batch: float,
    settings: Train,
    team: Team,
) -> Tensor:
    """One update from this worker's share of a batch. Gives the whole batch's summed loss.

    Shares are summed, not averaged, so the update does not depend on how the batch was dealt.
    """
    optimizer.zero_grad(set_to_none=False)
    total = torch.zeros((), device=model.device)
    if share:
        batch, captions = share
        with autocast(model.device, settings.precision):
            loss = model.loss(drop_features(batch, settings.feature_dropout), captions, settings.label_smoothing)
        (loss / words_per_batch).backward()
        total += loss.detach()
    team.add_up([total, *(p.grad for p in model.parameters() if p.grad is not None)])
    torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT_NORM, foreach=True)
    optimizer.step()
    return total


def drop_features(batch: Batch, share: float) -> Batch:
    """The same dimensions go in every frame, since a neighbouring frame would give them back."""
    if not share:
        return batch
    frames, parts = (x * F.dropout(torch.ones_like(x[:, :1]), share) for x in (batch.frames, batch.parts))
    return batch._replace(frames=frames, parts=parts)


def selection_metric(validation_items: int) -> str:
    return "val/CIDEr" if validation_items >= MIN_ITEMS_FOR_CIDER else "val/loss"


def learning_rate(peak: float, step: int, planned: int) -> float:
    """A linear rise, then half a cosine."""
    return peak * min(1, (step + 1) / (WARM_UP_SHARE * planned)) * (1 + math.cos(math.pi * step / planned)) / 2


@dataclass
class Trainer:
    model: CaptionModel
    train: Examples
    val: Examples
    settings: Train
    seed: int
    checkpoints: Checkpoints
    listener: Listener
    team: Team = field(default_factory=Team)

    def fit(self) -> Checkpoint:
        """Carries on from the latest checkpoint, and leaves the model with its best weights."""
        optimizer = make_optimizer(self.model, self.settings)
        state = self.checkpoints.latest() or Checkpoint()
        if state.history:
            self.model.load_state_dict(state.weights)
            optimizer.load_state_dict(state.optimizer)
        while not self._finished(state):
            epoch, start = len(state.history) + 1, time.perf_counter()
            metrics = {"train/loss": self._train_epoch(optimizer, epoch), **self._validate()}
            state.history.append(metrics | {"seconds": time.perf_counter() - start})
            state.weights, state.optimizer = self.model.state_dict(), optimizer.state_dict()
            if epoch == 1 or self._merit(metrics) > self._merit(state.history[state.best_epoch - 1]):
                state.best_epoch = epoch
                state.best_weights = {name: w.to("cpu", copy=True) for name, w in state.weights.items()}
            self.checkpoints.save(state)
            self.listener(EpochDone(epoch, state.history[-1]))
        self.model.load_state_dict(state.best_weights)
        return state

    def _merit(self, metrics: dict[str, float]) -> tuple[float, float]:
        """Validation CIDEr where there is one; the loss decides otherwise, and breaks ties."""
        return metrics.get("val/CIDEr", 0), -metrics["val/loss"]

    def _finished(self, state: Checkpoint) -> bool:
        """Out of epochs, or out of patience. CIDEr is noisy, so a falling loss counts as progress too."""
        losses = [metrics["val/loss"] for metrics in state.history]
        last_progress = max(state.best_epoch, int(np.argmin(losses)) + 1) if losses else 0
        return len(losses) >= self.settings.epochs or len(losses) - last_progress >= self.settings.patience

    def _train_epoch(self, optimizer: torch.optim.Optimizer, epoch: int) -> float:
        settings, examples = self.settings, self.train
        # Seeded by epoch, so that a resumed run draws what an undisturbed one would.
        torch.manual_seed(int(np.random.SeedSequence([self.seed, epoch, self.team.rank]).generate_state(1)[0]))
        batches = examples.shuffled(settings.batch_size, self.seed, epoch)
        words, planned = int(examples.lengths.sum()), settings.epochs * len(batches)
        total = torch.zeros((), device=self.model.device)
        self.model.train()
        for step, indices in enumerate(batches, (epoch - 1) * len(batches)):
            for group in optimizer.param_groups:
                group["lr"] = learning_rate(settings.lr, step, planned)
            mine = self.team.share(indices)
            share = examples.batch(mine, self.model) if mine else None
            total += train_step(self.model, optimizer, share, words / len(batches), settings, self.team)
            self.listener(StepsDone(step + 1, planned))
        if not total.isfinite():
            raise PoetError(f"the loss stopped being finite in epoch {epoch}; lower train.lr")
        return total.item() / words

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        val, team, precision = self.val, self.team, self.settings.precision
        self.model.eval()
        mine: Sequence[int] = team.share(np.argsort(val.lengths, kind="stable").tolist())
        with autocast(self.model.device, precision):
            losses = [self.model.loss(*batch).item() for batch in val.in_order(mine, self.model)]
        metrics = {"val/loss": sum(team.join(losses)) / int(val.lengths.sum())}
        if selection_metric(len(val.items)) == "val/CIDEr":
            inputs = team.share(val.features), team.share(val.aspects)
            captions = team.join(write_captions(self.model, val.codec, *inputs, GREEDY, precision))
            references = [item.descriptions for item in val.items]
            metrics["val/CIDEr"] = cider(tokenized(captions, references, val.codec.language))
        return metrics
