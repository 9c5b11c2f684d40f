"""A device's fused kernels as differentiable torch operations. formulas.py says what they compute."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from poet.models.kernels.linear import StepRecords, defer_gradients


class AttentionMemory(NamedTuple):
    """What every step of one pass attends to."""

    keys: Tensor  # [B, K, D], as `Kernels.prepare` returns them
    values: Tensor  # [B, K, D]
    w: Tensor  # [D]
    mask: Tensor  # [B, K]


class Graph(NamedTuple):
    """The nodes of a batch of videos, frame after frame, and the two terms of their edges' weights."""

    v: Tensor  # [B, F * per_frame, D]
    as_root: Tensor  # [B, F * per_frame]
    as_neighbour: Tensor
    frames: Tensor  # [B]: how many of an item's frames are real


class Kernels(Protocol):
    """What cpu.py and gpu.py provide."""

    def prepare(self, x: Tensor) -> Tensor:
        """Return queries or keys in the form that the attention's kernels read, without gradient."""

    def attend(self, queries: Tensor, memory: AttentionMemory) -> tuple[Tensor, Tensor]:
        """Return the contexts [B, Q, D] and the weights [B, Q, K]."""

    def query_gradients(
        self, queries: Tensor, memory: AttentionMemory, weights: Tensor, d_contexts: Tensor, d_weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the gradients of the queries and of the scores."""

    def key_gradients(self, queries: Tensor, memory: AttentionMemory, d_scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gradients of the keys and of w."""

    def neighbour_max(self, graph: Graph, per_frame: int) -> tuple[Tensor, Tensor]:
        """Return each node's strongest messages, and which node sent each element."""

    def neighbour_gradients(
        self, graph: Graph, per_frame: int, winners: Tensor, d_out: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the gradients of the nodes and of the edges' two terms."""


def attention_reader(
    kernels: Kernels, keys: Tensor, values: Tensor, w: Tensor, mask: Tensor
) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """Return `formulas.attend` as a function of the queries alone, for the steps of one pass."""
    memory = AttentionMemory(kernels.prepare(keys), values.detach().contiguous(), w.detach(), mask.contiguous())
    records, token = defer_gradients(partial(_memory_gradients, kernels, memory), keys, values, w)
    return lambda queries: _Attend.apply(queries, kernels, memory, records, token)


def neighbour_max(kernels: Kernels, v: Tensor, as_root: Tensor, as_neighbour: Tensor, frame_mask: Tensor) -> Tensor:
    """Return what `formulas.neighbour_max` does."""
    graph = Graph(v.flatten(1, 2), as_root.flatten(1).float(), as_neighbour.flatten(1).float(), frame_mask.sum(1))
    return _NeighbourMax.apply(kernels, v.size(2), *(x.contiguous() for x in graph)).view_as(v)


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, kernels: Kernels, memory: AttentionMemory, records: StepRecords, token: Tensor
    ) -> tuple[Tensor, Tensor]:
        queries = kernels.prepare(queries)
        contexts, weights = kernels.attend(queries, memory)
        ctx.save_for_backward(queries, weights, *memory)
        ctx.kernels = kernels
        ctx.records = records
        return contexts, weights

    @staticmethod
    def backward(ctx: Any, d_contexts: Tensor, d_weights: Tensor) -> tuple[Tensor | None, ...]:
        queries, weights, *saved = ctx.saved_tensors
        memory = AttentionMemory(*saved)
        d_queries, d_scores = ctx.kernels.query_gradients(queries, memory, weights, d_contexts, d_weights)
        ctx.records.append((queries.detach(), weights.detach(), d_contexts, d_scores))
        return d_queries, None, None, None, None


def _memory_gradients(
    kernels: Kernels, memory: AttentionMemory, queries: Tensor, weights: Tensor, d_contexts: Tensor, d_scores: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of the keys, the values and w, from all steps' records."""
    d_keys, d_w = kernels.key_gradients(queries, memory, d_scores)
    d_values = weights.to(d_contexts.dtype).mT @ d_contexts
    return d_keys, d_values, d_w


class _NeighbourMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernels: Kernels, per_frame: int, *graph: Tensor) -> Tensor:
        out, winners = kernels.neighbour_max(Graph(*graph), per_frame)
        ctx.save_for_backward(winners, *graph)
        ctx.kernels = kernels
        ctx.per_frame = per_frame
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        winners, *graph = ctx.saved_tensors
        gradients = ctx.kernels.neighbour_gradients(Graph(*graph), ctx.per_frame, winners, d_out.contiguous())
        return None, None, *gradients, None
