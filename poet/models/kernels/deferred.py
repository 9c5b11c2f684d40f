"""One gradient for a tensor that every decoder step reads.

Autograd would build and add up a full-sized gradient at each step. Here a step only notes what it
saw, and one pass over all the notes follows when the last step has been differentiated.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from poet.hardware import compute_dtype

Notes = list[tuple[Tensor, ...]]


class _Settle(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, notes: Notes, settle: Callable[..., Sequence[Tensor]], *shared: Tensor) -> Tensor:
        ctx.notes, ctx.settle = notes, settle
        ctx.set_materialize_grads(False)
        return shared[0].new_empty(())

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor | None, ...]:
        joined = [torch.cat(column, 1) for column in zip(*ctx.notes, strict=True)]
        ctx.notes.clear()
        return None, None, *ctx.settle(*joined)


def defer(settle: Callable[..., Sequence[Tensor]], *shared: Tensor) -> tuple[Notes, Tensor]:
    """A list for the steps' notes, and a ticket that each step takes as an input to be waited for.

    `settle` gets the notes joined along dimension 1, and gives the gradients of `shared`.
    """
    notes: Notes = []
    return notes, _Settle.apply(notes, settle, *shared)


class _LinearStep(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, notes: Notes, ticket: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.notes = notes
        return F.linear(x, weight)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        ctx.notes.append((x.detach(), d_y))
        return d_y @ weight, None, None, None


class StepLinear:
    """x [B, K, in] times a weight's transpose, for use at each step of one pass."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight.detach().to(compute_dtype(weight.device)).contiguous()
        self.notes, self.ticket = defer(lambda x, d_y: [d_y.flatten(0, 1).T @ x.flatten(0, 1)], weight)

    def __call__(self, x: Tensor) -> Tensor:
        return _LinearStep.apply(x.to(self.weight.dtype), self.weight, self.notes, self.ticket)
