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


def compiled_once_busy(count_pairs: Callable[..., int]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Return a decorator that compiles a formula once `count_pairs` of its calls add up to enough to pay for it."""

    def decorate(formula: Callable[P, R]) -> Callable[P, R]:
        current = formula
        pairs_seen = 0
        has_tried_compiling = False

        @wraps(formula)
        def run(*args: P.args, **kwargs: P.kwargs) -> R:
            nonlocal current, pairs_seen, has_tried_compiling
            if has_tried_compiling:
                return current(*args, **kwargs)

            pairs_seen += count_pairs(*args)
            if pairs_seen >= PAIRS_BEFORE_COMPILING:
                current = torch.compile(formula, dynamic=True)
                has_tried_compiling = True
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
    """Return contexts [B, Q, D] and weights softmax(w . tanh(key + query)) [B, Q, K], or zeros if all is masked."""
    scores = (torch.tanh(keys[:, None] + queries[:, :, None]) * w).sum(-1)
    weights = scores.masked_fill(~mask[:, None], torch.finfo(scores.dtype).min).softmax(-1) * mask[:, None]
    return weights.to(values.dtype) @ values, weights


def _strongest_in_groups(v: Tensor, as_root: Tensor, as_neighbour: Tensor, present: Tensor) -> Tensor:
    """Return each node's strongest message from the rest of its group, for v [B, groups, members, D].

    Only the winners are differentiated, and not every pair.
    """
    others = present[:, :, None] & ~torch.eye(v.size(2), dtype=torch.bool, device=v.device)
    edges = (as_root[..., None] + as_neighbour[:, :, None]).masked_fill(~others, 0)
    with torch.no_grad():
        winner = (edges[..., None] * v[:, :, None]).masked_fill(~others[..., None], -torch.inf).argmax(3)
    messages = edges.gather(3, winner) * v.gather(2, winner)
    return messages.masked_fill(~others.any(-1, keepdim=True), -torch.inf)


@compiled_once_busy(lambda v, *_: v.numel() * (v.size(1) + v.size(2)))
def neighbour_max(v: Tensor, as_root: Tensor, as_neighbour: Tensor, frame_mask: Tensor) -> Tensor:
    """Return the element-wise maximum of the messages from each node's neighbours (eq. 5), for nodes [B, F, N, D].

    The edge from j to i weighs as_root[i] + as_neighbour[j]. Padding and a node without neighbours get zeros.
    """
    present = frame_mask[:, :, None].expand_as(as_root)
    inputs = (v, as_root, as_neighbour, present)
    across_frames = _strongest_in_groups(*(x.transpose(1, 2) for x in inputs)).transpose(1, 2)
    within_frame = _strongest_in_groups(*inputs)
    strongest = torch.maximum(within_frame, across_frames)
    return strongest.masked_fill(strongest.isneginf() | ~present[..., None], 0).to(v.dtype)
