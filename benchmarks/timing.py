"""Timing two things in turn, so that a change in the machine's load falls on both."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

ROUNDS = 3
SECONDS_PER_TURN = 2.0


def _seconds_per_call(job: Callable[[], object], at_least: float) -> float:
    start, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - start < at_least:
        job()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        calls += 1
    return (time.perf_counter() - start) / calls


def race(name: str, ours: Callable[[], object], baseline: Callable[[], object], videos: int) -> dict[str, Any]:
    """Median videos a second of each. First calls are left out, and ours is reported apart."""
    first_call = _seconds_per_call(ours, 0)
    baseline()
    rounds = [[videos / _seconds_per_call(job, SECONDS_PER_TURN) for job in (ours, baseline)] for _ in range(ROUNDS)]
    mine, theirs = map(statistics.median, zip(*rounds, strict=True))
    return {"name": name, "ours": mine, "baseline": theirs, "ratio": mine / theirs, "first_call_seconds": first_call}
