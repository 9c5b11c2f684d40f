"""A key-value cache for beam search, which stays in place.

transformers' own cache is copied whole twice a step: to append a token, and to reorder the beams. But a prompt's beams
differ only in their last few tokens, so this one copies just those.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer


class BeamCache(DynamicCache):
    """Has room for `max_rows` hypotheses of `max_length` tokens, and starts with a row for each of the `prompts`.

    A layer without full attention, such as one with a sliding window, keeps transformers' own cache.
    """

    def __init__(self, config: Any, prompts: int, max_rows: int, max_length: int) -> None:
        super().__init__(config=config)
        self.layers = [
            _PreallocatedLayer(max_rows, max_length) if type(layer) is DynamicLayer else layer for layer in self.layers
        ]
        # For each row and token, the row that computed its state. Where two rows agree, they hold the same state.
        self.origins = torch.arange(prompts)[:, None]

    def branch(self, parents: Sequence[int], length: int) -> list[int]:
        """Give each new hypothesis a row with the `length` tokens of its parent's row, and return those rows."""
        rows = _assign_rows(parents, prompt_of=self.origins[:, 0].tolist())
        sources = torch.tensor(parents)[torch.tensor(rows).argsort()]

        own = torch.arange(len(self.origins))[:, None].expand(-1, length - self.origins.size(1))
        before = torch.cat([self.origins, own], 1)
        self.origins = before[sources]
        differs = torch.ones_like(self.origins, dtype=torch.bool)
        differs[: len(before)] = self.origins[: len(before)] != before[: len(rows)]
        targets, tokens = differs.nonzero(as_tuple=True)

        copies = torch.stack([sources[targets], targets, tokens])
        for layer in self.layers:
            if isinstance(layer, _PreallocatedLayer):
                layer.copy_states(copies)
            else:
                layer.reorder_cache(sources)  # type: ignore[arg-type]
        return rows


def _assign_rows(parents: Sequence[int], prompt_of: Sequence[int]) -> list[int]:
    """Fill the first rows, and leave little to copy: in the parent's row if it is free, or else in its prompt's."""
    free = set(range(len(parents)))
    rows: dict[int, int] = {}
    preferences = (
        lambda parent: {parent},
        lambda parent: {row for row, prompt in enumerate(prompt_of) if prompt == prompt_of[parent]},
        lambda parent: free,
    )
    for preferred in preferences:
        for child, parent in enumerate(parents):
            if child not in rows and (candidates := free & preferred(parent)):
                rows[child] = min(candidates)
                free.remove(rows[child])
    return [rows[child] for child in range(len(parents))]


class _PreallocatedLayer(DynamicLayer):
    """Its `keys` and `values` are views of two buffers [rows, tokens, heads, width]."""

    def __init__(self, max_rows: int, max_length: int) -> None:
        super().__init__()
        self.max_rows = max_rows
        self.max_length = max_length
        self.buffers: list[Tensor] = []

    def lazy_initialization(self, key_states: Tensor, value_states: Tensor) -> None:
        super().lazy_initialization(key_states, value_states)
        for states in (key_states, value_states):
            _, heads, _, width = states.shape
            self.buffers.append(states.new_empty(self.max_rows, self.max_length, heads, width))

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
        start = self.get_seq_length()
        end = start + key_states.size(2)
        keys, values = (buffer[: len(key_states), :end].transpose(1, 2) for buffer in self.buffers)
        keys[:, :, start:] = key_states
        values[:, :, start:] = value_states
        self.keys = keys
        self.values = values
        return keys, values

    def copy_states(self, copies: Tensor) -> None:
        """Copy tokens' states between rows. Each column of `copies` is a source row, a target row and a token."""
        for buffer in self.buffers:
            sources, targets, tokens = copies.to(buffer.device)
            states = buffer.flatten(0, 1)
            moved = states.index_select(0, sources * self.max_length + tokens)
            states.index_copy_(0, targets * self.max_length + tokens, moved)
