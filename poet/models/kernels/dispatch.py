"""The fastest form of each kernel for the device. Numba is imported only when a CPU needs it."""

from collections.abc import Callable

from torch import Tensor

from poet.models.kernels import formulas

Reader = Callable[[Tensor], tuple[Tensor, Tensor]]  # queries [B, Q, D] -> contexts [B, Q, D], weights [B, Q, K]


def is_fused(tensor: Tensor) -> bool:
    """Whether the Numba loops handle this tensor's device."""
    return tensor.is_cpu


def attention_reader(keys: Tensor, values: Tensor, w: Tensor, mask: Tensor) -> Reader:
    """Return `formulas.attend` as a function of the queries alone, for the steps of one pass."""
    values = values.to(keys.dtype)
    if not is_fused(keys):
        return lambda queries: formulas.attend(queries, keys, values, w, mask)
    from poet.models.kernels import cpu

    return cpu.attention_reader(keys, values, w, mask)


def neighbour_max(v: Tensor, as_root: Tensor, as_neighbour: Tensor, frame_mask: Tensor) -> Tensor:
    """Return what `formulas.neighbour_max` does."""
    if not is_fused(v):
        return formulas.neighbour_max(v, as_root, as_neighbour, frame_mask)
    from poet.models.kernels import cpu

    return cpu.neighbour_max(v, as_root, as_neighbour, frame_mask)
