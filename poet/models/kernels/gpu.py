"""The fused kernels of a GPU: the Triton loops, launched on tensors. `fused.Kernels` describes each function.

Triton launches on the current device, wherever its inputs lie. Autograd sets that device for a backward pass.
"""

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from poet.models.kernels import gpu_loops
from poet.models.kernels.fused import AttentionMemory, Graph

# A program of the attention works through tiles of this many vectors, and this many of their elements.
TILE = {"ROWS": 16, "COLUMNS": 256}


def prepare(x: Tensor) -> Tensor:
    return x.detach().contiguous()


def attend(queries: Tensor, memory: AttentionMemory) -> tuple[Tensor, Tensor]:
    keys, values, w, mask = memory
    items, query_count, width = queries.shape
    key_count = keys.size(1)
    scores = queries.new_empty(items, query_count, key_count, dtype=torch.float32)
    weights = torch.empty_like(scores)
    contexts = values.new_empty(items, query_count, width)

    by_keys = (items * query_count, cdiv(key_count, TILE["ROWS"]))
    counts = (query_count, key_count, width)
    with torch.cuda.device_of(queries):
        gpu_loops.score[by_keys](queries, keys, w, mask, scores, *counts, **TILE)
        gpu_loops.softmax_and_read[_by_columns(contexts)](
            scores, values, weights, contexts, *counts, ALL_KEYS=next_power_of_2(key_count), **TILE
        )
    return contexts, weights


def query_gradients(
    queries: Tensor, memory: AttentionMemory, weights: Tensor, d_contexts: Tensor, d_weights: Tensor
) -> tuple[Tensor, Tensor]:
    keys, values, w, _ = memory
    _, query_count, width = queries.shape
    key_count = keys.size(1)
    d_weights = (d_weights + d_contexts @ values.mT).contiguous()
    d_scores = torch.empty_like(weights)
    d_queries = torch.empty_like(queries)
    tensors = (queries, keys, w, weights, d_weights, d_scores, d_queries)
    gpu_loops.query_gradients[_by_columns(queries)](
        *tensors, query_count, key_count, width, ALL_KEYS=next_power_of_2(key_count), **TILE
    )
    return d_queries, d_scores


def key_gradients(queries: Tensor, memory: AttentionMemory, d_scores: Tensor) -> tuple[Tensor, Tensor]:
    keys, _, w, _ = memory
    _, key_count, width = keys.shape
    d_keys = torch.empty_like(keys)
    d_w_by_key = torch.empty_like(keys, dtype=torch.float32)
    gpu_loops.key_gradients[_by_columns(keys)](
        queries, keys, w, d_scores, d_keys, d_w_by_key, queries.size(1), key_count, width, **TILE
    )
    return d_keys, d_w_by_key.sum((0, 1))


def neighbour_max(graph: Graph, per_frame: int) -> tuple[Tensor, Tensor]:
    items, nodes, width = graph.v.shape
    out = torch.empty_like(graph.v)
    winners = torch.empty_like(graph.v, dtype=torch.int16)
    with torch.cuda.device_of(out):
        gpu_loops.neighbour_max[(items * nodes,)](*graph, out, winners, nodes, per_frame, width, **_whole_vector(width))
    return out, winners


def neighbour_gradients(graph: Graph, per_frame: int, winners: Tensor, d_out: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    items, nodes, width = graph.v.shape
    d_v = torch.empty_like(graph.v)
    d_root = torch.empty_like(graph.as_root)
    d_neighbour = torch.empty_like(graph.as_neighbour)
    gpu_loops.neighbour_gradients[(items * nodes,)](
        *graph, winners, d_out, d_v, d_root, d_neighbour, nodes, per_frame, width, **_whole_vector(width)
    )
    return d_v, d_root, d_neighbour


def _by_columns(x: Tensor) -> tuple[int, int]:
    """Return a grid with a program for each tile's width of each vector of x [B, N, D]."""
    items, count, width = x.shape
    return items * count, cdiv(width, TILE["COLUMNS"])


def _whole_vector(width: int) -> dict[str, int]:
    """Return the launch options of a program that holds one whole vector, with eight elements in each thread."""
    columns = next_power_of_2(width)
    return {"COLUMNS": columns, "num_warps": min(8, cdiv(columns, 8 * 32))}
