"""Cross-entropy that works out its gradient as it goes, a few rows at a time.

Autograd would write the logits out several times in float32, which with a large vocabulary is much of a step.
"""

from typing import Any

import torch
from torch import Tensor

from poet.text.special import PAD

LOGITS_AT_ONCE = {"cpu": 2**18, "cuda": 2**28}  # on a CPU, what stays in its cache


class _WordLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, smoothing: float, vocabulary: int) -> Tensor:
        slopes = torch.empty_like(logits) if ctx.needs_input_grad[0] else None
        total, size = (
            torch.zeros((), device=logits.device),
            max(1, LOGITS_AT_ONCE[logits.device.type] // logits.size(1)),
        )
        for start in range(0, len(logits), size):
            rows = slice(start, start + size)
            scores, wanted = logits[rows].log_softmax(-1, dtype=torch.float32), targets[rows, None]
            losses = -(1 - smoothing) * scores.gather(1, wanted)
            if smoothing:
                losses -= smoothing * scores[:, :vocabulary].mean(-1, keepdim=True)
            total += losses.where(wanted != PAD, 0).sum()
            if slopes is not None:
                scores.exp_().scatter_add_(1, wanted, torch.full_like(losses, smoothing - 1))
                scores[:, :vocabulary] -= smoothing / vocabulary
                slopes[rows] = scores.mul_(wanted != PAD)
        ctx.save_for_backward(slopes)
        return total

    @staticmethod
    def backward(ctx: Any, d_total: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.saved_tensors[0] * d_total, None, None, None


def word_loss(logits: Tensor, targets: Tensor, smoothing: float, vocabulary: int) -> Tensor:
    """Summed over the targets that are not PAD. Smoothing covers the vocabulary alone, not an item's words to copy."""
    return _WordLoss.apply(logits.flatten(0, -2), targets.flatten(), smoothing, vocabulary)
