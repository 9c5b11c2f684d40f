"""The fastest form of each kernel for the device. Numba and Triton are imported only when their device needs them."""

import logging
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from poet.models.kernels import formulas, fused

Reader = Callable[[Tensor], tuple[Tensor, Tensor]]  # queries [B, Q, D] -> contexts [B, Q, D], weights [B, Q, K]


@cache
def fused_kernels(device: torch.device) -> fused.Kernels | None:
    """Return the device's own kernels, or None where only the formulas run."""
    if device.type == "cpu":
        from poet.models.kernels import cpu

        return cpu
    try:
        from poet.models.kernels import gpu

        one = torch.ones(1, 1, 1, device=device)
        gpu.neighbour_max(fused.Graph(one, one, one, one.long()), per_frame=1)
    except Exception as error:  # no Triton, no C compiler for its launcher, or an old GPU
        logging.getLogger("poet").warning("Triton cannot run here, so the GPU uses slower kernels: %.200s", error)
        return None
    return gpu


def _kernels_for(x: Tensor) -> fused.Kernels | None:
    # The CPU's loops cannot read float16, and the exp(2 x) that they store would overflow it from x = 5.5.
    return None if x.is_cpu and x.dtype == torch.float16 else fused_kernels(x.device)


def attention_reader(keys: Tensor, values: Tensor, w: Tensor, mask: Tensor) -> Reader:
    """Return `formulas.attend` as a function of the queries alone, for the steps of one pass."""
    values = values.to(keys.dtype)
    if kernels := _kernels_for(keys):
        return fused.attention_reader(kernels, keys, values, w, mask)
    return lambda queries: formulas.attend(queries, keys, values, w, mask)


def neighbour_max(v: Tensor, as_root: Tensor, as_neighbour: Tensor, frame_mask: Tensor) -> Tensor:
    """Return what `formulas.neighbour_max` does."""
    if kernels := _kernels_for(v):
        return fused.neighbour_max(kernels, v, as_root, as_neighbour, frame_mask)
    return formulas.neighbour_max(v, as_root, as_neighbour, frame_mask)


def gru_cell(from_input: Tensor, from_state: Tensor, h: Tensor) -> Tensor:
    """Return what `formulas.gru_cell` does."""
    if not h.is_cuda:
        return formulas.gru_cell(from_input, from_state, h)
    # The operator is private to torch. It is the half of `nn.GRUCell` that follows the products, in one launch.
    with torch.autocast("cuda", enabled=False):
        next_h, _ = torch.ops.aten._thnn_fused_gru_cell(*(x.flatten(0, 1) for x in (from_input, from_state, h)))
    return next_h.view(h.shape)
