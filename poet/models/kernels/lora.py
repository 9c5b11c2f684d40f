"""A frozen linear layer and its low-rank adapter as one operation.

peft scales the adapter's output and adds it in passes of their own, and autograd does the same with the gradients.
Here the adapter's products accumulate straight into those of the frozen weight.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def lora_linear(x: Tensor, frozen: nn.Linear, down: Tensor, up: Tensor, scale: float) -> Tensor:
    """Return `frozen(x) + scale * x @ down.T @ up.T` in the frozen weight's type. That layer gets no gradient."""
    dtype = frozen.weight.dtype
    rows = x.reshape(-1, x.size(-1)).to(dtype)
    y = _LoraLinear.apply(rows, frozen.weight, frozen.bias, down.to(dtype), up.to(dtype), scale)
    return y.view(*x.shape[:-1], y.size(-1))


class _LoraLinear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, down: Tensor, up: Tensor, scale: float
    ) -> Tensor:
        low_rank = F.linear(x, down).mul_(scale)
        ctx.save_for_backward(x, weight, down, up, low_rank)
        ctx.scale = scale
        return F.linear(x, weight, bias).addmm_(low_rank, up.T)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, down, up, low_rank = ctx.saved_tensors
        d_low_rank = (d_y @ up).mul_(ctx.scale)
        d_x = (d_y @ weight).addmm_(d_low_rank, down) if ctx.needs_input_grad[0] else None
        return d_x, None, None, d_low_rank.T @ x, d_y.T @ low_rank, None
