"""The processes that train one model together."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

T = TypeVar("T")


class ProcessGroup:
    """The data-parallel workers that this process belongs to. In a single process, nothing is exchanged."""

    def __init__(self) -> None:
        is_distributed = dist.is_available() and dist.is_initialized()
        self.rank = dist.get_rank() if is_distributed else 0
        self.size = dist.get_world_size() if is_distributed else 1

    def shard(self, work: Sequence[T]) -> Sequence[T]:
        """Return this worker's part of the work, which may be empty."""
        start = len(work) * self.rank // self.size
        end = len(work) * (self.rank + 1) // self.size
        return work[start:end]

    def all_gather(self, results: list[T]) -> list[T]:
        """Return every worker's results, in the order in which `shard` divided the work."""
        if self.size == 1:
            return results
        by_rank: list[Any] = [None] * self.size
        dist.all_gather_object(by_rank, results)
        return [result for gathered in by_rank for result in gathered]

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over the workers, in one exchange."""
        if self.size == 1:
            return
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(flat)
        totals = flat.split([tensor.numel() for tensor in tensors])
        for tensor, total in zip(tensors, totals, strict=True):
            tensor.copy_(total.view_as(tensor))
