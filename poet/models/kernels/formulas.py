"""What the kernels compute, in plain torch. GPUs run these, compiled when a job is long enough."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

P = ParamSpec("P")
R = TypeVar("R")

# An eager call writes out every pair, and a compiled one does not. Compiling waits for this many pair elements,
# an estimate of what a GPU gets through in the minute that it takes. So a small job never pays for it.
PAIRS_BEFORE_COMPILING = 2e12


def compiled_once_busy(pairs: Callable[..., int]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    def decorate(formula: Callable[P, R]) -> Callable[P, R]:
        current, seen, is_settled = formula, 0, False

        @wraps(formula)
        def run(*args: P.args, **kwargs: P.kwargs) -> R:
            nonlocal current, seen, is_settled
            if not is_settled and (seen := seen + pairs(*args)) >= PAIRS_BEFORE_COMPILING:
                current, is_settled = torch.compile(formula, dynamic=True), True
                try:
                    return current(*args, **kwargs)
                except Exception as error:  # no Triton, no C compiler or an old GPU; a real fault recurs below
                    logging.getLogger("poet").warning("%s stays uncompiled: %.200s", formula.__name__, error)
                    current = formula
            return current(*args, **kwargs)

        return run

    return decorate


@compiled_once_busy(lambda queries, keys, *_: keys.numel() * queries.size(1))
def attend(queries: Tensor, keys: Tensor, values: Tensor, w: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Contexts [B, Q, D] and weights softmax(w . tanh(key + query)) [B, Q, K]; zeros if all is masked."""
    scores = (torch.tanh(keys[:, None] + queries[:, :, None]) * w).sum(-1)
    weights = scores.masked_fill(~mask[:, None], torch.finfo(scores.dtype).min).softmax(-1) * mask[:, None]
    return weights.to(values.dtype) @ values, weights


def _strongest_in_groups(v: Tensor, as_root: Tensor, as_neighbour: Tensor, present: Tensor) -> Tensor:
    """For v [B, groups, members, D]. Only the winners are differentiated, not every pair."""
    others = present[:, :, None] & ~torch.eye(v.size(2), dtype=torch.bool, device=v.device)
    edges = (as_root[..., None] + as_neighbour[:, :, None]).masked_fill(~others, 0)
    with torch.no_grad():
        winner = (edges[..., None] * v[:, :, None]).masked_fill(~others[..., None], -torch.inf).argmax(3)
    messages = edges.gather(3, winner) * v.gather(2, winner)
    return messages.masked_fill(~others.any(-1, keepdim=True), -torch.inf)


@compiled_once_busy(lambda v, *_: v.numel() * (v.size(1) + v.size(2)))
def neighbour_max(v: Tensor, as_root: Tensor, as_neighbour: Tensor, frame_mask: Tensor) -> Tensor:
    """Eq. 5 for nodes [B, F, N, D], where edge i-j weighs as_root[i] + as_neighbour[j]."""
    present = frame_mask[:, :, None].expand_as(as_root)
    inputs = (v, as_root, as_neighbour, present)
    across_frames = _strongest_in_groups(*(x.transpose(1, 2) for x in inputs)).transpose(1, 2)
    strongest = torch.maximum(_strongest_in_groups(*inputs), across_frames)
    return strongest.masked_fill(strongest.isneginf() | ~present[..., None], 0).to(v.dtype)
