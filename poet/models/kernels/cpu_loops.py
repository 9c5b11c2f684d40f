"""Numba loops behind the CPU kernels. They need no C++ compiler and never store a pair.

NumPy has no bfloat16, so such arrays arrive as their uint16 bits; sums are always float32.
Attention takes exp(2 key) and exp(2 query): tanh(key + query) = 1 - 2 / (1 + their product),
which leaves one multiplication and one division for each pair.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, prange, types
from numba.core import cgutils
from numba.extending import intrinsic, overload
from numpy.typing import NDArray

Array = NDArray[Any]
ZERO, ONE, TWO, FOUR, LOWEST = (np.float32(x) for x in (0, 1, 2, 4, -np.inf))
NO_NEIGHBOUR = -1
LANES = 16

# The compiler may not reorder sums. Numba optimises a parallel loop once more for its cache,
# so the process that compiled it would round differently from all later ones.
loop = njit(parallel=True, fastmath={"contract"}, error_model="numpy", cache=True)


def load(element: Any) -> Any:
    """An array element as float32."""


def store(row: Array, index: int, value: Any) -> None:
    """Write a float32 in the row's own type."""


@overload(load)
def _load(element: Any) -> Any:
    def widened(element: Any) -> Any:
        return np.uint32(np.uint32(element) << 16).view(np.float32)

    def unchanged(element: Any) -> Any:
        return element

    return widened if element == types.uint16 else unchanged


@overload(store)
def _store(row: Any, index: Any, value: Any) -> Any:
    def rounded(row: Any, index: Any, value: Any) -> Any:
        row[index] = (np.float32(value).view(np.uint32) + 0x8000) >> 16

    def exact(row: Any, index: Any, value: Any) -> Any:
        row[index] = value

    return rounded if row.dtype == types.uint16 else exact


@njit(cache=True)
def zeros_in_lanes(count: int) -> Array:
    """At least `count` zeros, as `lane_sum` takes them."""
    return np.zeros(count + -count % LANES, np.float32)


@intrinsic
def lane_sum(_context: Any, terms: Any) -> Any:
    """The sum of a whole number of float32 vectors, vectorised and yet in a fixed order."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array = context.make_array(terms)(context, builder, arguments[0])
        vector = ir.VectorType(ir.FloatType(), LANES)
        vectors = builder.bitcast(array.data, vector.as_pointer())
        sums = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, builder.udiv(array.nitems, array.nitems.type(LANES))) as step:
            addend = builder.load(builder.gep(vectors, [step.index]), align=4)
            builder.store(builder.fadd(builder.load(sums), addend), sums)
        total = builder.load(sums)
        for level in reversed(range(LANES.bit_length() - 1)):
            partners = ir.VectorType(ir.IntType(32), LANES)([lane ^ 2**level for lane in range(LANES)])
            total = builder.fadd(total, builder.shuffle_vector(total, total, partners))
        return builder.extract_element(total, ir.IntType(32)(0))

    return types.float32(terms), generate


@loop
def attend(queries: Array, keys: Array, values: Array, w: Array, mask: Array, weights: Array, contexts: Array) -> None:
    for b in prange(len(queries)):
        seen = np.flatnonzero(mask[b])
        context = np.empty(values.shape[2], np.float32)
        terms = zeros_in_lanes(len(w))
        for q in range(queries.shape[1]):
            query, weight, top, total = queries[b, q], weights[b, q], LOWEST, ZERO
            for k in seen:
                key = keys[b, k]
                for d in range(len(w)):
                    terms[d] = w[d] / (ONE + load(key[d]) * load(query[d]))
                weight[k] = -TWO * lane_sum(terms)  # short of the sum of w, which softmax ignores
                top = max(top, weight[k])
            for k in seen:
                weight[k] = np.exp(weight[k] - top)
                total += weight[k]
            for d in range(len(context)):
                context[d] = ZERO
            for k in seen:
                value, share = values[b, k], weight[k] / total
                weight[k] = share
                for d in range(len(context)):
                    context[d] += share * load(value[d])
            out = contexts[b, q]
            for d in range(len(context)):
                store(out, d, context[d])


@loop
def attend_query_gradients(
    queries: Array,
    keys: Array,
    values: Array,
    w: Array,
    mask: Array,
    weights: Array,
    d_contexts: Array,
    d_scores: Array,
    d_queries: Array,
) -> None:
    """`d_scores` comes in as the gradient of the weights."""
    for b in prange(len(queries)):
        seen = np.flatnonzero(mask[b])
        d_query = np.empty(len(w), np.float32)
        terms = zeros_in_lanes(values.shape[2])
        for q in range(queries.shape[1]):
            query, weight, d_context, d_score = queries[b, q], weights[b, q], d_contexts[b, q], d_scores[b, q]
            mean = ZERO
            for k in seen:
                value = values[b, k]
                for d in range(len(value)):
                    terms[d] = load(d_context[d]) * load(value[d])
                d_score[k] += lane_sum(terms)
                mean += weight[k] * d_score[k]
            for d in range(len(w)):
                d_query[d] = ZERO
            for k in seen:
                key, slope = keys[b, k], weight[k] * (d_score[k] - mean)
                d_score[k] = slope
                for d in range(len(w)):
                    r = ONE / (ONE + load(key[d]) * load(query[d]))
                    d_query[d] += slope * r * (ONE - r)
            out = d_queries[b, q]
            for d in range(len(w)):
                store(out, d, FOUR * w[d] * d_query[d])


@loop
def attend_key_gradients(
    queries: Array, keys: Array, w: Array, mask: Array, d_scores: Array, d_keys: Array, d_w: Array
) -> None:
    for b in prange(len(queries)):
        d_key, d_w_row = np.empty(len(w), np.float32), d_w[b]
        for k in range(keys.shape[1]):
            key, out = keys[b, k], d_keys[b, k]
            for d in range(len(w)):
                d_key[d] = ZERO
            for q in range(queries.shape[1] if mask[b, k] else 0):
                query, slope = queries[b, q], d_scores[b, q, k]
                for d in range(len(w)):
                    r = ONE / (ONE + load(key[d]) * load(query[d]))
                    d_key[d] += slope * r * (ONE - r)
                    d_w_row[d] += slope * (ONE - TWO * r)
            for d in range(len(w)):
                store(out, d, FOUR * w[d] * d_key[d])


@loop
def neighbour_max(
    v: Array, as_root: Array, as_neighbour: Array, frames: Array, per_frame: int, out: Array, winners: Array
) -> None:
    """For nodes v [B, F * per_frame, D], of which item b has its first frames[b] frames."""
    width = v.shape[2]
    for b in prange(len(v)):
        best, winner = np.empty(width, np.float32), np.empty(width, np.int32)
        for i in range(v.shape[1]):
            frame, kind = divmod(i, per_frame)
            for d in range(width):
                best[d], winner[d] = LOWEST, NO_NEIGHBOUR
            for n in range(per_frame + frames[b] if frame < frames[b] else 0):
                j = np.int32(frame * per_frame + n if n < per_frame else (n - per_frame) * per_frame + kind)
                if j == i:
                    continue
                edge, neighbour = as_root[b, i] + as_neighbour[b, j], v[b, j]
                for d in range(width):
                    message, so_far, leader = edge * load(neighbour[d]), best[d], winner[d]
                    best[d] = message if message > so_far else so_far
                    winner[d] = j if message > so_far else leader
            out_row, winners_row = out[b, i], winners[b, i]
            for d in range(width):
                store(out_row, d, ZERO if winner[d] == NO_NEIGHBOUR else best[d])
                winners_row[d] = winner[d]


@loop
def neighbour_max_gradients(
    v: Array,
    as_root: Array,
    as_neighbour: Array,
    winners: Array,
    d_out: Array,
    d_v: Array,
    d_root: Array,
    d_neighbour: Array,
) -> None:
    nodes, width = v.shape[1:]
    for b in prange(len(v)):
        item, d_item, weight, d_weight = (v[b], np.zeros((nodes, width), np.float32), as_neighbour[b], d_neighbour[b])
        for i in range(nodes):
            winner, d_row, root, total = winners[b, i], d_out[b, i], as_root[b, i], ZERO
            for d in range(width if winner[0] != NO_NEIGHBOUR else 0):
                j, slope = np.uint16(winner[d]), load(d_row[d])
                d_edge = slope * load(item[j, d])
                d_item[j, d] += slope * (root + weight[j])
                d_weight[j] += d_edge
                total += d_edge
            d_root[b, i] = total
        for i in range(nodes):
            out, d_node = d_v[b, i], d_item[i]
            for d in range(width):
                store(out, d, d_node[d])
