"""Linear layers through oneDNN on x86 CPUs, where torch's defaults leave speed unused.

In float32 torch calls MKL, which runs at under half the rate on AMD's cores. And in any type it lays a weight out
afresh for each product, which for a decoder's few rows costs as much as multiplying.

The two `torch.ops.mkldnn` operators here are private to torch. Its public way to oneDNN, `Tensor.to_mkldnn`, copies
every input and output to another layout. tests/models/kernels/test_linear.py fails if torch drops either operator.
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

MIN_ONEDNN_WEIGHTS = 2**15  # smaller products cost less than choosing how to do them
TYPICAL_ROWS = 64  # a hint by which oneDNN chooses a weight's layout

Product = Callable[[Tensor], Tensor]
StepRecords = list[tuple[Tensor, ...]]  # what each decoder step leaves for a deferred gradient

# Within `fixed_weights`: the product for each weight that has been laid out.
_products: ContextVar[dict[tuple[Tensor, torch.dtype], Product] | None] = ContextVar("products", default=None)


class Linear(nn.Linear):
    """`nn.Linear` through `linear`."""

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return what `F.linear` does, computed by oneDNN where that is faster."""
    dtype = compute_dtype(x.device)
    if not (x.numel() and _suits_onednn(weight, dtype)):
        return F.linear(x, weight, bias)

    products = _products.get()
    if products is not None and isinstance(weight, nn.Parameter):
        if (weight, dtype) not in products:
            products[weight, dtype] = repeated_product(weight.to(dtype), None if bias is None else bias.to(dtype))
        return products[weight, dtype](x.to(dtype))

    if dtype == x.dtype == torch.float32:
        return _Float32Linear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


@contextmanager
def fixed_weights() -> Iterator[None]:
    """Turn gradients off, and lay each weight out only once. A search uses every layer at every step."""
    token = _products.set({})
    try:
        with torch.no_grad():
            yield
    finally:
        _products.reset(token)


def repeated_product(weight: Tensor, bias: Tensor | None = None) -> Product:
    """Return `F.linear` for this weight, without gradient, to be called on many inputs of the weight's type."""
    if not _suits_onednn(weight, weight.dtype):
        return partial(F.linear, weight=weight, bias=bias)
    laid_out = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), TYPICAL_ROWS)
    return partial(_onednn_linear, weight=laid_out, bias=bias)


class StepLinear:
    """Multiplies x [B, K, in] by a weight's transpose at each step of one pass, and defers the weight's gradient."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight.detach().to(compute_dtype(weight.device)).contiguous()
        self.forward_product = repeated_product(self.weight)
        self.records, self.token = defer_gradients(lambda x, d_y: [_weight_gradient(x, d_y)], weight)

    @cached_property
    def backward_product(self) -> Product:
        return repeated_product(self.weight.T)

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self.weight.dtype)
        return _LinearStep.apply(x, self, self.token) if torch.is_grad_enabled() else self.forward_product(x)


def defer_gradients(compute: Callable[..., Sequence[Tensor]], *shared: Tensor) -> tuple[StepRecords, Tensor]:
    """Arrange one gradient computation for tensors that every decoder step reads.

    Autograd would build and add up a full-sized gradient at each step. Here a step's backward pass only appends a
    record of what it saw. After the last, `compute` gets the records joined along dimension 1, and returns the
    gradients of `shared`.

    Returns the list for the records, and a token that each step must take as an input so that autograd waits for it.
    """
    records: StepRecords = []
    return records, _DeferredGradients.apply(records, compute, *shared)


class _DeferredGradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, records: StepRecords, compute: Callable[..., Sequence[Tensor]], *shared: Tensor) -> Tensor:
        ctx.records = records
        ctx.compute = compute
        ctx.set_materialize_grads(False)
        return shared[0].new_empty(())

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor | None, ...]:
        joined = [torch.cat(column, 1) for column in zip(*ctx.records, strict=True)]
        ctx.records.clear()
        return None, None, *ctx.compute(*joined)


class _LinearStep(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: StepLinear, token: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        ctx.layer = layer
        return layer.forward_product(x)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        _, _, weight_needs_grad = ctx.needs_input_grad
        if weight_needs_grad:
            (x,) = ctx.saved_tensors
            ctx.layer.records.append((x.detach(), d_y))
        return ctx.layer.backward_product(d_y), None, None


class _Float32Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _onednn_linear(x, weight.contiguous(), bias)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        x_needs_grad, weight_needs_grad, bias_needs_grad = ctx.needs_input_grad
        return (
            _onednn_linear(d_y, weight.T.contiguous()) if x_needs_grad else None,
            _weight_gradient(x, d_y) if weight_needs_grad else None,
            d_y.flatten(0, -2).sum(0) if bias_needs_grad else None,
        )


def _weight_gradient(x: Tensor, d_y: Tensor) -> Tensor:
    x = x.flatten(0, -2)
    d_y = d_y.flatten(0, -2)
    if x.dtype == torch.float32 and _suits_onednn(x, x.dtype):
        return _onednn_linear(d_y.T, x.T)
    return d_y.T @ x


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    rows = x.flatten(0, -2).contiguous()
    product = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")  # with no activation
    # Detached, because autograd forbids changing a view in place once a custom function has returned it.
    return product.view(*x.shape[:-1], -1).detach()


def _suits_onednn(weight: Tensor, dtype: torch.dtype) -> bool:
    return weight.is_cpu and weight.numel() >= MIN_ONEDNN_WEIGHTS and _onednn_supports(dtype)


@cache
def _onednn_supports(dtype: torch.dtype) -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (is_x86 and torch.backends.mkldnn.is_available()):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and has_bf16(torch.device("cpu")))
