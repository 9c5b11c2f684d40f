"""Numba loops behind the CPU kernels. They need no C++ compiler and never store a pair.

NumPy has no bfloat16, so such arrays arrive as their uint16 bits; sums are always float32.
Attention takes exp(2 key) and exp(2 query): tanh(key + query) = 1 - 2 / (1 + their product),
which leaves one multiplication and one division for each pair.

Each loop runs the items of a batch in parallel, and writes its results into its last arguments.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, prange, types
from numba.core import cgutils
from numba.extending import intrinsic, overload
from numpy.typing import NDArray

Array = NDArray[Any]

# A Python number would turn float32 arithmetic into float64.
ZERO = np.float32(0)
ONE = np.float32(1)
TWO = np.float32(2)
FOUR = np.float32(4)
LOWEST = np.float32(-np.inf)

NO_NEIGHBOUR = -1
LANES = 16  # float32 numbers in one vector
BF16_SHIFT = 16  # a bfloat16 is the upper half of a float32
BF16_ROUNDING = 0x8000  # half of what the shift drops

# The compiler may not reorder sums. Numba optimises a parallel loop once more for its cache,
# so the process that compiled it would round differently from all later ones.
parallel_loop = njit(parallel=True, fastmath={"contract"}, error_model="numpy", cache=True)


def load(element: Any) -> Any:
    """Return an array element as float32. Like `store`, this exists only in compiled code, through its overload."""


def store(row: Array, index: int, value: Any) -> None:
    """Write a float32 in the row's own type."""


@overload(load)
def _load(element: Any) -> Any:
    def widened(element: Any) -> Any:
        return np.uint32(np.uint32(element) << BF16_SHIFT).view(np.float32)

    def unchanged(element: Any) -> Any:
        return element

    return widened if element == types.uint16 else unchanged


@overload(store)
def _store(row: Any, index: Any, value: Any) -> Any:
    def rounded(row: Any, index: Any, value: Any) -> Any:
        row[index] = (np.float32(value).view(np.uint32) + BF16_ROUNDING) >> BF16_SHIFT

    def exact(row: Any, index: Any, value: Any) -> Any:
        row[index] = value

    return rounded if row.dtype == types.uint16 else exact


@njit(cache=True)
def zeros_in_lanes(count: int) -> Array:
    """Return at least `count` zeros, in a whole number of vectors as `lane_sum` needs."""
    return np.zeros(count + -count % LANES, np.float32)


@intrinsic
def lane_sum(_context: Any, terms: Any) -> Any:
    """Return the sum of a whole number of float32 vectors, vectorised and yet in a fixed order."""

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


@parallel_loop
def attend(queries: Array, keys: Array, values: Array, w: Array, mask: Array, weights: Array, contexts: Array) -> None:
    """Write the `weights` and `contexts` of additive attention. `weights` must come in as zeros."""
    for b in prange(len(queries)):
        unmasked = np.flatnonzero(mask[b])
        context = np.empty(values.shape[2], np.float32)
        terms = zeros_in_lanes(len(w))
        for q in range(queries.shape[1]):
            query = queries[b, q]
            weight = weights[b, q]
            top = LOWEST
            total = ZERO
            for k in unmasked:
                key = keys[b, k]
                for d in range(len(w)):
                    terms[d] = w[d] / (ONE + load(key[d]) * load(query[d]))
                weight[k] = -TWO * lane_sum(terms)  # short of the sum of w, which softmax ignores
                top = max(top, weight[k])
            for k in unmasked:
                weight[k] = np.exp(weight[k] - top)
                total += weight[k]
            for d in range(len(context)):
                context[d] = ZERO
            for k in unmasked:
                value = values[b, k]
                share = weight[k] / total
                weight[k] = share
                for d in range(len(context)):
                    context[d] += share * load(value[d])
            out = contexts[b, q]
            for d in range(len(context)):
                store(out, d, context[d])


@parallel_loop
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
    """Write the gradients of the scores and the queries. `d_scores` comes in as the gradient of the weights."""
    for b in prange(len(queries)):
        unmasked = np.flatnonzero(mask[b])
        d_query = np.empty(len(w), np.float32)
        terms = zeros_in_lanes(values.shape[2])
        for q in range(queries.shape[1]):
            query = queries[b, q]
            weight = weights[b, q]
            d_context = d_contexts[b, q]
            d_score = d_scores[b, q]
            mean = ZERO
            for k in unmasked:
                value = values[b, k]
                for d in range(len(value)):
                    terms[d] = load(d_context[d]) * load(value[d])
                d_score[k] += lane_sum(terms)
                mean += weight[k] * d_score[k]
            for d in range(len(w)):
                d_query[d] = ZERO
            for k in unmasked:
                key = keys[b, k]
                gradient = weight[k] * (d_score[k] - mean)
                d_score[k] = gradient
                for d in range(len(w)):
                    r = ONE / (ONE + load(key[d]) * load(query[d]))
                    d_query[d] += gradient * r * (ONE - r)
            out = d_queries[b, q]
            for d in range(len(w)):
                store(out, d, FOUR * w[d] * d_query[d])


@parallel_loop
def attend_key_gradients(
    queries: Array, keys: Array, w: Array, mask: Array, d_scores: Array, d_keys: Array, d_w: Array
) -> None:
    """Write the keys' gradients, and add each item's gradient of w to its row of `d_w`."""
    for b in prange(len(queries)):
        d_key = np.empty(len(w), np.float32)
        d_w_row = d_w[b]
        for k in range(keys.shape[1]):
            key = keys[b, k]
            out = d_keys[b, k]
            for d in range(len(w)):
                d_key[d] = ZERO
            for q in range(queries.shape[1] if mask[b, k] else 0):
                query = queries[b, q]
                gradient = d_scores[b, q, k]
                for d in range(len(w)):
                    r = ONE / (ONE + load(key[d]) * load(query[d]))
                    d_key[d] += gradient * r * (ONE - r)
                    d_w_row[d] += gradient * (ONE - TWO * r)
            for d in range(len(w)):
                store(out, d, FOUR * w[d] * d_key[d])


@parallel_loop
def neighbour_max(
    v: Array, as_root: Array, as_neighbour: Array, frames: Array, per_frame: int, out: Array, winners: Array
) -> None:
    """Write each node's strongest message (eq. 5) to `out`, and who sent each element to `winners`.

    The nodes are v [B, F * per_frame, D], of which item b has its first frames[b] frames.
    """
    width = v.shape[2]
    for b in prange(len(v)):
        best = np.empty(width, np.float32)
        winner = np.empty(width, np.int32)
        for i in range(v.shape[1]):
            frame, kind = divmod(i, per_frame)
            for d in range(width):
                best[d] = LOWEST
                winner[d] = NO_NEIGHBOUR
            # The neighbours are the frame's own nodes, and then this kind of node in every frame. Padding has none.
            for n in range(per_frame + frames[b] if frame < frames[b] else 0):
                j = np.int32(frame * per_frame + n if n < per_frame else (n - per_frame) * per_frame + kind)
                if j == i:
                    continue
                edge = as_root[b, i] + as_neighbour[b, j]
                neighbour = v[b, j]
                for d in range(width):
                    message = edge * load(neighbour[d])
                    so_far = best[d]
                    leader = winner[d]
                    best[d] = message if message > so_far else so_far
                    winner[d] = j if message > so_far else leader
            out_row = out[b, i]
            winners_row = winners[b, i]
            for d in range(width):
                store(out_row, d, ZERO if winner[d] == NO_NEIGHBOUR else best[d])
                winners_row[d] = winner[d]


@parallel_loop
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
    """Write the gradients of the nodes and of the edges' two terms. `d_neighbour` must come in as zeros."""
    nodes, width = v.shape[1:]
    for b in prange(len(v)):
        item = v[b]
        d_item = np.zeros((nodes, width), np.float32)
        weight = as_neighbour[b]
        d_weight = d_neighbour[b]
        for i in range(nodes):
            winner = winners[b, i]
            d_row = d_out[b, i]
            root = as_root[b, i]
            total = ZERO
            for d in range(width if winner[0] != NO_NEIGHBOUR else 0):
                j = np.uint16(winner[d])
                gradient = load(d_row[d])
                d_edge = gradient * load(item[j, d])
                d_item[j, d] += gradient * (root + weight[j])
                d_weight[j] += d_edge
                total += d_edge
            d_root[b, i] = total
        for i in range(nodes):
            out = d_v[b, i]
            d_node = d_item[i]
            for d in range(width):
                store(out, d, d_node[d])
