"""One gradient for a tensor that every decoder step reads.

Autograd would build and add up a full-sized gradient at each step. Here a step only notes what it
saw, and one pass over all the notes follows when the last step has been differentiated.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from poet.hardware import compute_dtype
from poet.models.kernels.products import Product, repeated_product, weight_gradient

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
    def forward(ctx: Any, x: Tensor, layer: "StepLinear", ticket: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        ctx.layer = layer
        return layer.forwards(x)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.needs_input_grad[2]:
            ctx.layer.notes.append((ctx.saved_tensors[0].detach(), d_y))
        return ctx.layer.backwards(d_y), None, None


class StepLinear:
    """x [B, K, in] times a weight's transpose, for use at each step of one pass."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight.detach().to(compute_dtype(weight.device)).contiguous()
        self.forwards = repeated_product(self.weight)
        self.notes, self.ticket = defer(lambda x, d_y: [weight_gradient(x, d_y)], weight)

    @cached_property
    def backwards(self) -> Product:
        return repeated_product(self.weight.T)

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self.weight.dtype)
        return _LinearStep.apply(x, self, self.ticket) if torch.is_grad_enabled() else self.forwards(x)
