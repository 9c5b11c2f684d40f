"""Timing things in turn, so that a change in the machine's load falls on all."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

ROUNDS = 3
SECONDS_PER_TURN = 1.5

Row = dict[str, Any]
Job = Callable[[], object]


class Unavailable(Exception):
    """A benchmark's baseline is not installed."""


@dataclass(frozen=True)
class Options:
    batch_size: int = 32
    precision: str = "auto"
    peer: Path | None = None  # a checkout of ImageCaptioning.pytorch
    clips: Path | None = None  # real videos, in place of generated ones
    workspace: Path | None = None  # one with a champion, in place of a new sample


def seconds_per_call(job: Job, at_least: float = 0) -> float:
    start, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - start < at_least:
        job()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        calls += 1
    return (time.perf_counter() - start) / calls


def median_seconds(*jobs: Job, rounds: int = ROUNDS) -> list[float]:
    turns = [[seconds_per_call(job, SECONDS_PER_TURN) for job in jobs] for _ in range(rounds)]
    return list(map(statistics.median, zip(*turns, strict=True)))


def row(name: str, ours: float, baseline: float, unit: str, **more: Any) -> Row:
    """The ratio is above 1 where ours is better: a rate's unit ends in /s, and anything else is a cost."""
    ratio = ours / baseline if unit.endswith("/s") else baseline / ours
    return {"name": name, "ours": ours, "baseline": baseline, "ratio": ratio, "unit": unit, **more}


def race(name: str, ours: Job, baseline: Job, count: int, unit: str = "videos/s") -> Row:
    """First calls are left out, and ours is reported apart."""
    first_call = seconds_per_call(ours)
    baseline()
    mine, theirs = median_seconds(ours, baseline)
    return row(name, count / mine, count / theirs, unit, first_call_seconds=first_call)
