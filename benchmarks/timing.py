"""Timers that run jobs in turn, so that a change in the machine's load falls on all of them."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

ROUNDS = 3
SECONDS_PER_TURN = 1.5
FIXED_COLUMNS = ("name", "ours", "baseline", "ratio", "unit")

Row = dict[str, Any]
Job = Callable[[], object]


class Unavailable(Exception):
    """A benchmark's baseline is not installed."""


@dataclass(frozen=True)
class Options:
    """The command line's options, which every benchmark is given."""

    batch_size: int = 32
    precision: str = "auto"
    peer: Path | None = None  # a checkout of ImageCaptioning.pytorch
    clips: Path | None = None  # real videos, in place of generated ones
    workspace: Path | None = None  # one with a champion, in place of a new sample
    baseline: Path | None = None  # another checkout of Poet


def seconds_per_call(job: Job, at_least: float = 0) -> float:
    """Return a job's mean time. It runs once, and then again until `at_least` seconds have passed."""
    calls = 0
    start = time.perf_counter()
    while not calls or time.perf_counter() - start < at_least:
        job()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        calls += 1
    return (time.perf_counter() - start) / calls


def median_seconds(*jobs: Job, rounds: int = ROUNDS, seconds_per_turn: float = SECONDS_PER_TURN) -> list[float]:
    """Return each job's median time over several rounds, in which the jobs take turns."""
    timings: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds):
        for job, seconds in zip(jobs, timings, strict=True):
            seconds.append(seconds_per_call(job, seconds_per_turn))
    return [statistics.median(seconds) for seconds in timings]


def row(name: str, ours: float, baseline: float, unit: str, **more: Any) -> Row:
    """Return a result whose ratio is above 1 where ours is better. A rate's unit ends in /s; any other is a cost."""
    ratio = ours / baseline if unit.endswith("/s") else baseline / ours
    return {"name": name, "ours": ours, "baseline": baseline, "ratio": ratio, "unit": unit, **more}


def format_row(result: Row) -> str:
    columns = "{name:<28}{ours:11,.2f}{baseline:11,.2f}{ratio:8.2f}x  {unit:<11}".format(**result)
    extras = [
        f"{key} {value:.3g}" if isinstance(value, float) else f"{key} {value}"
        for key, value in result.items()
        if key not in FIXED_COLUMNS
    ]
    return f"{columns} {', '.join(extras)}"


def compare_rates(name: str, ours: Job, baseline: Job, count: int, unit: str = "videos/s") -> Row:
    """Return the rates of two jobs that each handle `count` things. First calls are left out, and ours is noted."""
    first_call = seconds_per_call(ours)
    baseline()
    our_seconds, baseline_seconds = median_seconds(ours, baseline)
    return row(name, count / our_seconds, count / baseline_seconds, unit, first_call_seconds=first_call)
