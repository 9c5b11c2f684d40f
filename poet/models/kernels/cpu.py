"""The CPU loops as differentiable torch operations."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import torch
from torch import Tensor

from poet.models.kernels import cpu_loops
from poet.models.kernels.linear import Notes, defer

# exp(2 x) stays finite up to here. Beyond it, tanh is flat unless key and query cancel.
_LARGEST = 43.0


def _run(loop: Callable[..., None], *arguments: Tensor | int) -> None:
    def as_array(tensor: Tensor) -> Any:
        tensor = tensor.detach().contiguous()
        return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()

    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # starting Numba resets the OpenMP pool that they share
        torch.set_num_threads(threads)
    loop(*(as_array(x) if isinstance(x, Tensor) else x for x in arguments))


def _exp2x(x: Tensor) -> Tensor:
    return x.detach().clamp(-_LARGEST, _LARGEST).mul_(2).exp_().contiguous()


class _Read(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, memory: tuple[Tensor, ...], notes: Notes, ticket: Tensor
    ) -> tuple[Tensor, Tensor]:
        values, queries = memory[1], _exp2x(queries)
        weights = torch.zeros(*queries.shape[:2], values.size(1))
        contexts = values.new_empty(*queries.shape[:2], values.size(2))
        _run(cpu_loops.attend, queries, *memory, weights, contexts)
        ctx.save_for_backward(queries, weights, *memory)
        ctx.notes = notes
        return contexts, weights

    @staticmethod
    def backward(ctx: Any, d_contexts: Tensor, d_weights: Tensor) -> tuple[Tensor | None, ...]:
        queries, weights, *memory = ctx.saved_tensors
        d_scores, d_queries = (d_weights.clone(memory_format=torch.contiguous_format), torch.empty_like(queries))
        _run(cpu_loops.attend_query_gradients, queries, *memory, weights, d_contexts, d_scores, d_queries)
        ctx.notes.append((queries, weights.detach(), d_contexts, d_scores))
        return d_queries, None, None, None


def _memory_gradients(
    memory: tuple[Tensor, ...], queries: Tensor, weights: Tensor, d_contexts: Tensor, d_scores: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    keys, _, w, mask = memory
    d_keys, d_w = torch.empty_like(keys), torch.zeros(len(keys), len(w))
    _run(cpu_loops.attend_key_gradients, queries, keys, w, mask, d_scores, d_keys, d_w)
    return d_keys, weights.to(d_contexts.dtype).mT @ d_contexts, d_w.sum(0)


def attention_reader(
    keys: Tensor, values: Tensor, w: Tensor, mask: Tensor
) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    memory = (_exp2x(keys), values.detach().contiguous(), w.detach(), mask.contiguous())
    notes, ticket = defer(partial(_memory_gradients, memory), keys, values, w)
    return lambda queries: _Read.apply(queries, memory, notes, ticket)


class _NeighbourMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, v: Tensor, root: Tensor, neighbour: Tensor, frames: Tensor, per_frame: int) -> Tensor:
        out, winners = v.new_empty(v.shape), torch.empty(v.shape, dtype=torch.int16)
        _run(cpu_loops.neighbour_max, v, root, neighbour, frames, per_frame, out, winners)
        ctx.save_for_backward(v, root, neighbour, winners)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        v, root, *_ = saved = ctx.saved_tensors
        gradients = v.new_empty(v.shape), torch.zeros(root.shape), torch.zeros(root.shape)
        _run(cpu_loops.neighbour_max_gradients, *saved, d_out, *gradients)
        return *gradients, None, None


def neighbour_max(v: Tensor, as_root: Tensor, as_neighbour: Tensor, frame_mask: Tensor) -> Tensor:
    edges = as_root.flatten(1).float(), as_neighbour.flatten(1).float()
    return _NeighbourMax.apply(v.flatten(1, 2), *edges, frame_mask.sum(1), v.size(2)).view_as(v)
