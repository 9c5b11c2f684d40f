"""One step of the optimiser."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from poet.hardware import autocast
from poet.models.interface import Batch, CaptionModel
from poet.models.phases import Lesson, Phase
from poet.settings import Train
from poet.training.team import Team

MAX_GRADIENT_NORM = 1.0
WARM_UP_SHARE = 0.05


def make_optimizer(model: CaptionModel, settings: Train) -> torch.optim.Optimizer:
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": settings.weight_decay},
        {"params": [p for p in model.parameters() if p.dim() <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, settings.lr, fused=True)


def begin_phase(model: CaptionModel, phase: Phase) -> None:
    """The optimiser skips what has no gradient, so a frozen weight does not even decay."""
    model.train(not phase.is_rewarded).requires_grad_(False).zero_grad()
    for parameter in phase.parameters:
        parameter.requires_grad_().grad = torch.zeros_like(parameter)  # a worker with no share adds zeros


def learning_rate(peak: float, step: int, planned: int) -> float:
    """A linear rise, then half a cosine."""
    return peak * min(1, (step + 1) / (WARM_UP_SHARE * planned)) * (1 + math.cos(math.pi * step / planned)) / 2


def train_step(
    phase: Phase,
    optimizer: torch.optim.Optimizer,
    lesson: Lesson | None,
    words_per_batch: float,
    settings: Train,
    team: Team,
) -> Tensor:
    """One update from this worker's share of a batch. Gives the two sums of the phase's figure, for the whole batch.

    Shares are summed, not averaged, so the update does not depend on how the batch was dealt.
    """
    optimizer.zero_grad(set_to_none=False)
    sums = torch.zeros(2, device=phase.parameters[0].device)
    if lesson:
        batch = drop_features(lesson.batch, 0 if phase.is_rewarded else settings.feature_dropout)
        with autocast(sums.device, settings.precision):
            loss, ratio = phase.teach(lesson._replace(batch=batch))
        (loss / words_per_batch).backward()
        sums += torch.stack(ratio).detach()
    team.add_up([sums, *(p.grad for p in phase.parameters if p.grad is not None)])
    torch.nn.utils.clip_grad_norm_(phase.parameters, MAX_GRADIENT_NORM, foreach=True)
    optimizer.step()
    return sums


def drop_features(batch: Batch, share: float) -> Batch:
    """The same dimensions go in every frame, since a neighbouring frame would give them back."""
    if not share:
        return batch
    frames, parts = (x * F.dropout(torch.ones_like(x[:, :1]), share) for x in (batch.frames, batch.parts))
    return batch._replace(frames=frames, parts=parts)
