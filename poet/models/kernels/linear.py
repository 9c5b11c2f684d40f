"""Linear layers through oneDNN on x86 CPUs, where torch's defaults leave speed unused.

In float32 torch calls MKL, which runs at under half the rate on AMD's cores. And in any type it lays a weight out
afresh for each product, which for a decoder's few rows costs as much as multiplying.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from poet.utils.devices import compute_dtype, has_bf16

LEAST_WEIGHTS = 2**15  # smaller products cost less than choosing how to do them

Product = Callable[[Tensor], Tensor]
_laid_out: ContextVar[dict[tuple[Tensor, torch.dtype], Product] | None] = ContextVar("laid_out", default=None)


@cache
def _supports(dtype: torch.dtype) -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX") and torch.backends.mkldnn.is_available()
    return is_x86 and (dtype == torch.float32 or (dtype == torch.bfloat16 and has_bf16(torch.device("cpu"))))


def _suits(weight: Tensor, dtype: torch.dtype) -> bool:
    return weight.is_cpu and weight.numel() >= LEAST_WEIGHTS and _supports(dtype)


def _one_dnn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = torch.ops.mkldnn._linear_pointwise(x.flatten(0, -2).contiguous(), weight, bias, "none", [], "")
    return torch.ops.aten._unsafe_view(
        product, (*x.shape[:-1], -1)
    )  # as matmul does: a view could not be changed in place


def repeated_product(weight: Tensor, bias: Tensor | None = None) -> Product:
    """x times the weight's transpose, without gradient, for many x of the weight's type."""
    if not _suits(weight, weight.dtype):
        return partial(F.linear, weight=weight, bias=bias)
    return partial(_one_dnn, weight=torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 64), bias=bias)


def weight_gradient(x: Tensor, d_y: Tensor) -> Tensor:
    x, d_y = x.flatten(0, -2), d_y.flatten(0, -2)
    return _one_dnn(d_y.T, x.T) if x.dtype == torch.float32 and _suits(x, x.dtype) else d_y.T @ x


class _Float32Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _one_dnn(x, weight.contiguous(), bias)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _one_dnn(d_y, weight.T.contiguous()) if wanted[0] else None,
            weight_gradient(x, d_y) if wanted[1] else None,
            d_y.flatten(0, -2).sum(0) if wanted[2] else None,
        )


@contextmanager
def fixed_weights() -> Iterator[None]:
    """For a search, which needs no gradient and uses each layer at every step."""
    token = _laid_out.set({})
    try:
        with torch.no_grad():
            yield
    finally:
        _laid_out.reset(token)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not (x.numel() and _suits(weight, dtype := compute_dtype(x.device))):
        return F.linear(x, weight, bias)
    if (known := _laid_out.get()) is not None and isinstance(weight, nn.Parameter):
        if (weight, dtype) not in known:
            known[weight, dtype] = repeated_product(weight.to(dtype), None if bias is None else bias.to(dtype))
        return known[weight, dtype](x.to(dtype))
    return _Float32Linear.apply(x, weight, bias) if dtype == x.dtype == torch.float32 else F.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


# One gradient for a tensor that every decoder step reads.
#
# Autograd would build and add up a full-sized gradient at each step. Here a step only notes what it
# saw, and one pass over all the notes follows when the last step has been differentiated.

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
