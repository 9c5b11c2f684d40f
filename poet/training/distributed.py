"""The processes that train one model together. Alone, every operation here is a no-op."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

T = TypeVar("T")


class ProcessGroup:
    def __init__(self) -> None:
        joined = dist.is_available() and dist.is_initialized()
        self.rank, self.size = (dist.get_rank(), dist.get_world_size()) if joined else (0, 1)

    def share(self, work: Sequence[T]) -> Sequence[T]:
        """This worker's part, which may be empty."""
        return work[len(work) * self.rank // self.size : len(work) * (self.rank + 1) // self.size]

    def join(self, mine: list[T]) -> list[T]:
        """Every worker's results, in the order that `share` dealt the work."""
        if self.size == 1:
            return mine
        everyone: list[Any] = [None] * self.size
        dist.all_gather_object(everyone, mine)
        return [result for results in everyone for result in results]

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over the workers, in one exchange."""
        if self.size > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            dist.all_reduce(flat)
            for tensor, total in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
                tensor.copy_(total.view_as(tensor))
