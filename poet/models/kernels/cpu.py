"""The Numba loops as differentiable torch operations. formulas.py says what they compute."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numba
import torch
from torch import Tensor

from poet.models.kernels import cpu_loops
from poet.models.kernels.linear import StepRecords, defer_gradients

# exp(2 x) stays finite up to here. Beyond it, tanh is flat unless key and query cancel.
MAX_EXPONENT = 43.0


class _AttentionMemory(NamedTuple):
    """What every step of one pass attends to, in the order in which the loops take it."""

    keys: Tensor  # as exp(2 key)
    values: Tensor
    w: Tensor
    mask: Tensor


def attention_reader(
    keys: Tensor, values: Tensor, w: Tensor, mask: Tensor
) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """Return `formulas.attend` as a function of the queries alone, for the steps of one pass."""
    memory = _AttentionMemory(_exp2x(keys), values.detach().contiguous(), w.detach(), mask.contiguous())
    records, token = defer_gradients(partial(_memory_gradients, memory), keys, values, w)
    return lambda queries: _Attend.apply(queries, memory, records, token)


def neighbour_max(v: Tensor, as_root: Tensor, as_neighbour: Tensor, frame_mask: Tensor) -> Tensor:
    """Return what `formulas.neighbour_max` does."""
    as_root = as_root.flatten(1).float()
    as_neighbour = as_neighbour.flatten(1).float()
    return _NeighbourMax.apply(v.flatten(1, 2), as_root, as_neighbour, frame_mask.sum(1), v.size(2)).view_as(v)


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, memory: _AttentionMemory, records: StepRecords, token: Tensor
    ) -> tuple[Tensor, Tensor]:
        queries = _exp2x(queries)
        _, key_count, width = memory.values.shape
        weights = torch.zeros(*queries.shape[:2], key_count)
        contexts = memory.values.new_empty(*queries.shape[:2], width)
        _run(cpu_loops.attend, queries, *memory, weights, contexts)
        ctx.save_for_backward(queries, weights, *memory)
        ctx.records = records
        return contexts, weights

    @staticmethod
    def backward(ctx: Any, d_contexts: Tensor, d_weights: Tensor) -> tuple[Tensor | None, ...]:
        queries, weights, *memory = ctx.saved_tensors
        d_scores = d_weights.clone(memory_format=torch.contiguous_format)
        d_queries = torch.empty_like(queries)
        _run(cpu_loops.attend_query_gradients, queries, *memory, weights, d_contexts, d_scores, d_queries)
        ctx.records.append((queries, weights.detach(), d_contexts, d_scores))
        return d_queries, None, None, None


def _memory_gradients(
    memory: _AttentionMemory, queries: Tensor, weights: Tensor, d_contexts: Tensor, d_scores: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of the keys, the values and w, from all steps' records."""
    keys, _, w, mask = memory
    d_keys = torch.empty_like(keys)
    d_w_by_item = torch.zeros(len(keys), len(w))
    _run(cpu_loops.attend_key_gradients, queries, keys, w, mask, d_scores, d_keys, d_w_by_item)
    d_values = weights.to(d_contexts.dtype).mT @ d_contexts
    return d_keys, d_values, d_w_by_item.sum(0)


class _NeighbourMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, v: Tensor, as_root: Tensor, as_neighbour: Tensor, frames: Tensor, per_frame: int) -> Tensor:
        out = v.new_empty(v.shape)
        winners = torch.empty(v.shape, dtype=torch.int16)
        _run(cpu_loops.neighbour_max, v, as_root, as_neighbour, frames, per_frame, out, winners)
        ctx.save_for_backward(v, as_root, as_neighbour, winners)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        v, as_root, as_neighbour, winners = ctx.saved_tensors
        d_v = v.new_empty(v.shape)
        d_root = torch.zeros(as_root.shape)
        d_neighbour = torch.zeros(as_neighbour.shape)
        _run(cpu_loops.neighbour_max_gradients, v, as_root, as_neighbour, winners, d_out, d_v, d_root, d_neighbour)
        return d_v, d_root, d_neighbour, None, None


def _run(loop: Callable[..., None], *arguments: Tensor | int) -> None:
    """Call a loop on the tensors' own memory, with as many threads as torch uses."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # starting Numba resets the OpenMP pool that they share
        torch.set_num_threads(threads)
    loop(*(_as_array(x) if isinstance(x, Tensor) else x for x in arguments))


def _as_array(tensor: Tensor) -> cpu_loops.Array:
    tensor = tensor.detach().contiguous()
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.view(torch.uint16)
    return tensor.numpy()


def _exp2x(x: Tensor) -> Tensor:
    return x.detach().clamp(-MAX_EXPONENT, MAX_EXPONENT).mul_(2).exp_().contiguous()
