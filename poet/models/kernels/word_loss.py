"""Cross-entropy that works out its gradient as it goes, a few rows at a time.

Autograd would write the logits out several times in float32, which with a large vocabulary is much of a step.
"""

from typing import Any

import torch
from torch import Tensor

from poet.text.special import PAD

LOGITS_AT_ONCE = {"cpu": 2**18, "cuda": 2**28}  # on a CPU, what stays in its cache


def word_loss(logits: Tensor, targets: Tensor, smoothing: float, vocabulary: int) -> Tensor:
    """Return the cross-entropy, summed over the targets that are not PAD.

    Smoothing covers the first `vocabulary` ids alone, and not an item's words to copy.
    """
    return _WordLoss.apply(logits.flatten(0, -2), targets.flatten(), smoothing, vocabulary)


class _WordLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, smoothing: float, vocabulary: int) -> Tensor:
        d_logits = torch.empty_like(logits) if ctx.needs_input_grad[0] else None
        total = torch.zeros((), device=logits.device)
        rows_at_once = max(1, LOGITS_AT_ONCE[logits.device.type] // logits.size(1))
        for start in range(0, len(logits), rows_at_once):
            rows = slice(start, start + rows_at_once)
            target = targets[rows, None]
            is_real = target != PAD
            log_probabilities = logits[rows].log_softmax(-1, dtype=torch.float32)
            losses = -(1 - smoothing) * log_probabilities.gather(1, target)
            if smoothing:
                losses -= smoothing * log_probabilities[:, :vocabulary].mean(-1, keepdim=True)
            total += losses.where(is_real, 0).sum()

            if d_logits is not None:  # the probabilities, less the smoothed target
                gradient = log_probabilities.exp_()
                gradient.scatter_add_(1, target, torch.full_like(losses, smoothing - 1))
                gradient[:, :vocabulary] -= smoothing / vocabulary
                d_logits[rows] = gradient.mul_(is_real)
        ctx.save_for_backward(d_logits)
        return total

    @staticmethod
    def backward(ctx: Any, d_total: Tensor) -> tuple[Tensor | None, ...]:
        (d_logits,) = ctx.saved_tensors
        return d_logits * d_total, None, None, None
