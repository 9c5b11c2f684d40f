"""One step of the optimiser."""

import math

import torch
from torch import Tensor

from poet.hardware import autocast
from poet.models.interface import Batch, CaptionModel
from poet.models.kernels.dropout import dropout
from poet.models.phases import Lesson, Phase
from poet.training.team import Team

MAX_GRADIENT_NORM = 1.0
WARM_UP_SHARE = 0.05


def learning_rate(peak: float, step: int, planned: int) -> float:
    """A linear rise, then half a cosine."""
    return peak * min(1, (step + 1) / (WARM_UP_SHARE * planned)) * (1 + math.cos(math.pi * step / planned)) / 2


class Updater:
    def __init__(
        self, model: CaptionModel, weight_decay: float, feature_dropout: float, precision: str, team: Team
    ) -> None:
        self.model, self.feature_dropout, self.precision, self.team = model, feature_dropout, precision, team
        groups = [
            {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": weight_decay},
            {"params": [p for p in model.parameters() if p.dim() <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(groups, fused=True)

    def begin(self, phase: Phase) -> None:
        """The optimiser skips what has no gradient, so a frozen weight does not even decay."""
        self.model.train(not phase.is_rewarded).requires_grad_(False).zero_grad()
        for parameter in phase.parameters:
            parameter.requires_grad_()

    def step(self, phase: Phase, lesson: Lesson | None, lr: float, words_per_batch: float) -> Tensor:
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
        self.team.add_up([sums, *gradients])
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
