"""Cuts a sequence into batches. Python has `itertools.batched` only from 3.12."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def batched(sequence: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    """Yield consecutive slices of this size. The last may be shorter."""
    return (sequence[start : start + size] for start in range(0, len(sequence), size))
