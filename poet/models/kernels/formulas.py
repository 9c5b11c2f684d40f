"""What the kernels compute, in plain torch. They are the tests' reference, and run on a GPU that Triton cannot use."""

import torch
from torch import Tensor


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


def gru_cell(from_input: Tensor, from_state: Tensor, h: Tensor) -> Tensor:
    """Return a GRU's next state [B, K, D], given the products of its input and of its state [B, K, 3D]."""
    x_gates, x_new = from_input.split(2 * h.size(-1), -1)
    h_gates, h_new = from_state.split(2 * h.size(-1), -1)
    reset, keep = torch.sigmoid(x_gates + h_gates).chunk(2, -1)
    candidate = torch.tanh(torch.addcmul(x_new, reset, h_new))
    return torch.lerp(candidate, h, keep)
