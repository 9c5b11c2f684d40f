"""Triton kernels for additive attention and the maximum over neighbours. None stores a pair, and none uses atomics.

Tensors are contiguous, and the arithmetic is in float32 whatever their type. The first axis of each grid runs over all
items' vectors, so a program's `row` is its item's index times the item's number of vectors, plus its own.
"""

import triton
import triton.language as tl

NO_NEIGHBOUR = tl.constexpr(-1)


@triton.jit
def _tanh(x):
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def _load_row(matrix, row, columns, width):
    return tl.load(matrix + row * width + columns, columns < width, other=0).to(tl.float32)


@triton.jit
def _store_row(matrix, row, columns, width, values):
    tl.store(matrix + row * width + columns, values, columns < width)


@triton.jit
def _load_tile(matrix, rows, is_wanted, columns, width):
    is_inside = is_wanted[:, None] & (columns < width)[None, :]
    return tl.load(matrix + rows[:, None] * width + columns[None, :], is_inside, other=0).to(tl.float32)


@triton.jit
def score(queries, keys, w, mask, scores, query_count, key_count, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Write w . tanh(key + query) for one query and ROWS of its keys, or -inf where they are masked."""
    row = tl.program_id(0).to(tl.int64)
    k = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    key_rows = row // query_count * key_count + k
    is_real = tl.load(mask + key_rows, k < key_count, other=0) != 0

    terms = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, width, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        pairs = _load_tile(keys, key_rows, is_real, columns, width) + _load_row(queries, row, columns, width)[None, :]
        terms += _tanh(pairs) * _load_row(w, 0, columns, width)[None, :]
    _store_row(scores, row, k, key_count, tl.where(is_real, tl.sum(terms, 1), -float("inf")))


@triton.jit
def softmax_and_read(
    scores,
    values,
    weights,
    contexts,
    query_count,
    key_count,
    width,
    ALL_KEYS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Write one query's weights and COLUMNS of its context. Both are zeros if every key is masked."""
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    all_keys = tl.arange(0, ALL_KEYS)
    all_scores = tl.load(scores + row * key_count + all_keys, all_keys < key_count, other=-float("inf"))
    top = tl.maximum(tl.max(all_scores), -1e30)
    total = tl.maximum(tl.sum(tl.exp(all_scores - top)), 1.0)  # the top key alone adds 1
    if tl.program_id(1) == 0:
        _store_row(weights, row, all_keys, key_count, tl.exp(all_scores - top) / total)

    terms = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, key_count, ROWS):
        k = start + tl.arange(0, ROWS)
        shares = tl.exp(tl.load(scores + row * key_count + k, k < key_count, other=-float("inf")) - top)
        terms += shares[:, None] * _load_tile(values, row // query_count * key_count + k, k < key_count, columns, width)
    _store_row(contexts, row, columns, width, tl.sum(terms, 0) / total)


@triton.jit
def query_gradients(
    queries,
    keys,
    w,
    weights,
    d_weights,
    d_scores,
    d_queries,
    query_count,
    key_count,
    width,
    ALL_KEYS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Write the gradients of one query's scores, and of COLUMNS of the query."""
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    all_keys = tl.arange(0, ALL_KEYS)
    all_weights = _load_row(weights, row, all_keys, key_count)
    all_d_weights = _load_row(d_weights, row, all_keys, key_count)
    mean_d_weight = tl.sum(all_weights * all_d_weights)
    if tl.program_id(1) == 0:
        _store_row(d_scores, row, all_keys, key_count, all_weights * (all_d_weights - mean_d_weight))

    query = _load_row(queries, row, columns, width)
    terms = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, key_count, ROWS):
        k = start + tl.arange(0, ROWS)
        d_score = _load_row(weights, row, k, key_count) * (_load_row(d_weights, row, k, key_count) - mean_d_weight)
        key_rows = row // query_count * key_count + k
        tanh = _tanh(_load_tile(keys, key_rows, k < key_count, columns, width) + query[None, :])
        terms += d_score[:, None] * (1 - tanh * tanh)
    _store_row(d_queries, row, columns, width, tl.sum(terms, 0) * _load_row(w, 0, columns, width))


@triton.jit
def key_gradients(
    queries, keys, w, d_scores, d_keys, d_w, query_count, key_count, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    """Write COLUMNS of one key's gradient, and of its share of the gradient of w."""
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    key = _load_row(keys, row, columns, width)

    key_terms = tl.zeros((ROWS, COLUMNS), tl.float32)
    w_terms = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, query_count, ROWS):
        q = start + tl.arange(0, ROWS)
        query_rows = row // key_count * query_count + q
        d_score = tl.load(d_scores + query_rows * key_count + row % key_count, q < query_count, other=0)
        tanh = _tanh(_load_tile(queries, query_rows, q < query_count, columns, width) + key[None, :])
        key_terms += d_score[:, None] * (1 - tanh * tanh)
        w_terms += d_score[:, None] * tanh
    _store_row(d_keys, row, columns, width, tl.sum(key_terms, 0) * _load_row(w, 0, columns, width))
    _store_row(d_w, row, columns, width, tl.sum(w_terms, 0))


@triton.jit
def _count_neighbours(node, frame_count, per_frame):
    """Return how many nodes `_neighbour` lists. Padding has none."""
    return tl.where(node // per_frame < frame_count, per_frame + frame_count, 0)


@triton.jit
def _neighbour(node, n, per_frame):
    """List the nodes of this node's frame, and then its kind of node in every frame. The node is among both."""
    kind = node % per_frame
    return tl.where(n < per_frame, node - kind + n, (n - per_frame) * per_frame + kind)


@triton.jit
def neighbour_max(v, as_root, as_neighbour, frames, out, winners, nodes, per_frame, width, COLUMNS: tl.constexpr):
    """Write one node's strongest message (eq. 5), and who sent each element."""
    item = tl.program_id(0) // nodes
    node = tl.program_id(0) % nodes
    first = item.to(tl.int64) * nodes
    columns = tl.arange(0, COLUMNS)
    root_term = tl.load(as_root + first + node)

    best = tl.full((COLUMNS,), -float("inf"), tl.float32)
    winner = tl.full((COLUMNS,), NO_NEIGHBOUR, tl.int32)
    for n in range(_count_neighbours(node, tl.load(frames + item).to(tl.int32), per_frame)):
        other = _neighbour(node, n, per_frame)
        message = (root_term + tl.load(as_neighbour + first + other)) * _load_row(v, first + other, columns, width)
        wins = (message > best) & (other != node)
        best = tl.where(wins, message, best)
        winner = tl.where(wins, other, winner)
    _store_row(out, first + node, columns, width, tl.where(winner == NO_NEIGHBOUR, 0, best))
    _store_row(winners, first + node, columns, width, winner)


@triton.jit
def neighbour_gradients(
    v,
    as_root,
    as_neighbour,
    frames,
    winners,
    d_out,
    d_v,
    d_root,
    d_neighbour,
    nodes,
    per_frame,
    width,
    COLUMNS: tl.constexpr,
):
    """Write one node's gradients: from the messages that it took, and from those of its own that won."""
    item = tl.program_id(0) // nodes
    node = tl.program_id(0) % nodes
    first = item.to(tl.int64) * nodes
    row = first + node
    columns = tl.arange(0, COLUMNS)
    is_inside = columns < width

    senders = tl.load(winners + row * width + columns, is_inside, other=NO_NEIGHBOUR)
    taken = tl.load(v + (first + senders) * width + columns, senders != NO_NEIGHBOUR, other=0).to(tl.float32)
    tl.store(d_root + row, tl.sum(taken * _load_row(d_out, row, columns, width)))

    neighbour_term = tl.load(as_neighbour + row)
    d_messages = tl.zeros((COLUMNS,), tl.float32)
    d_node = tl.zeros((COLUMNS,), tl.float32)
    for n in range(_count_neighbours(node, tl.load(frames + item).to(tl.int32), per_frame)):
        root = first + _neighbour(node, n, per_frame)
        has_won = tl.load(winners + root * width + columns, is_inside, other=NO_NEIGHBOUR) == node
        d_message = tl.where(has_won, _load_row(d_out, root, columns, width), 0)
        d_messages += d_message
        d_node += d_message * (tl.load(as_root + root) + neighbour_term)
    _store_row(d_v, row, columns, width, d_node)
    tl.store(d_neighbour + row, tl.sum(d_messages * _load_row(v, row, columns, width)))
