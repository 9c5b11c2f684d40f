"""The fused kernels of a CPU: the Numba loops, called on tensors. `fused.Kernels` describes each function."""

from collections.abc import Callable

import numba
import torch
from torch import Tensor

from poet.models.kernels import cpu_loops
from poet.models.kernels.fused import AttentionMemory, Graph

# exp(2 x) stays finite up to here. Beyond it, tanh is flat unless key and query cancel.
MAX_EXPONENT = 43.0


def prepare(x: Tensor) -> Tensor:
    """Return exp(2 x), from which the loops get each pair's tanh by one division."""
    return x.detach().clamp(-MAX_EXPONENT, MAX_EXPONENT).mul_(2).exp_().contiguous()


def attend(queries: Tensor, memory: AttentionMemory) -> tuple[Tensor, Tensor]:
    _, key_count, width = memory.values.shape
    weights = torch.zeros(*queries.shape[:2], key_count)
    contexts = memory.values.new_empty(*queries.shape[:2], width)
    _run(cpu_loops.attend, queries, *memory, weights, contexts)
    return contexts, weights


def query_gradients(
    queries: Tensor, memory: AttentionMemory, weights: Tensor, d_contexts: Tensor, d_weights: Tensor
) -> tuple[Tensor, Tensor]:
    d_scores = d_weights.clone(memory_format=torch.contiguous_format)
    d_queries = torch.empty_like(queries)
    _run(cpu_loops.attend_query_gradients, queries, *memory, weights, d_contexts, d_scores, d_queries)
    return d_queries, d_scores


def key_gradients(queries: Tensor, memory: AttentionMemory, d_scores: Tensor) -> tuple[Tensor, Tensor]:
    keys, _, w, mask = memory
    d_keys = torch.empty_like(keys)
    d_w_by_item = torch.zeros(len(keys), len(w))
    _run(cpu_loops.attend_key_gradients, queries, keys, w, mask, d_scores, d_keys, d_w_by_item)
    return d_keys, d_w_by_item.sum(0)


def neighbour_max(graph: Graph, per_frame: int) -> tuple[Tensor, Tensor]:
    out = torch.empty_like(graph.v)
    winners = torch.empty_like(graph.v, dtype=torch.int16)
    _run(cpu_loops.neighbour_max, *graph, per_frame, out, winners)
    return out, winners


def neighbour_gradients(graph: Graph, per_frame: int, winners: Tensor, d_out: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    v, as_root, as_neighbour, _ = graph
    d_v = torch.empty_like(v)
    d_root = torch.zeros_like(as_root)
    d_neighbour = torch.zeros_like(as_neighbour)
    _run(cpu_loops.neighbour_max_gradients, v, as_root, as_neighbour, winners, d_out, d_v, d_root, d_neighbour)
    return d_v, d_root, d_neighbour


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
