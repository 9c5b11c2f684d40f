"""The parts of `benchmarks.gpu` that set Poet beside plain_poet.py. They need only torch and what comes with it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch

from benchmarks import plain_poet
from benchmarks.model import plain_model, random_sample, search_jobs, training_jobs
from benchmarks.oracle import as_batch, name_in_poet, twin_of
from benchmarks.timing import Job, Row, median_seconds, row, seconds_per_call

TARGET_RATIO = 5


@dataclass(frozen=True)
class Scale:
    """How large the timed work is. The defaults are the paper's sizes, BFVD's splits and the default backbone."""

    sizes: plain_poet.Sizes = field(default_factory=plain_poet.Sizes)
    batch_sizes: tuple[int, ...] = (64, 128, 256, 512, 1024)
    training_videos: int = 28_058
    validation_videos: int = 2158
    shop_products: int = 512  # that poet-plus learns before it is timed; it then captions a quarter as many
    shop_epochs: int = 8
    backbone: dict[str, int] = field(default_factory=dict)  # where it differs from SiglipVisionConfig's defaults
    pictures: int | None = None  # at once; by default as many as extraction takes
    ceiling_side: int | None = None  # of the matrices that measure the device's best rate
    rounds: int = 3
    seconds_per_turn: float = 0.3


FULL = Scale()
REHEARSAL = Scale(
    sizes=plain_poet.Sizes(frames=2, parts=2, part_dim=4, frame_dim=8, hidden=16, aspects=3, vocab=200, max_words=3),
    batch_sizes=(2, 4),
    training_videos=4,
    validation_videos=2,
    shop_products=4,
    shop_epochs=1,
    backbone={"hidden_size": 24, "intermediate_size": 24, "num_hidden_layers": 1, "image_size": 32},
    pictures=2,
    ceiling_side=32,
    rounds=1,
    seconds_per_turn=0,
)


def check_oracle(scale: Scale) -> None:
    """Raise AssertionError unless the float32 logits and gradients equal the plain model's."""
    plain = plain_model(scale.sizes)
    *inputs, captions = random_sample(4, scale.sizes)
    ours = twin_of(plain)
    found = ours(as_batch(*inputs), captions)
    expected = plain(*inputs, captions)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    (found.square().mean() + expected.square().mean()).backward()
    for name, parameter in plain.named_parameters():
        torch.testing.assert_close(ours.get_parameter(name_in_poet(name)).grad, parameter.grad, atol=1e-4, rtol=1e-2)


def training(scale: Scale) -> Iterator[Row]:
    def jobs(size: int) -> tuple[Job, Job]:
        return training_jobs([random_sample(size, scale.sizes)], "auto", scale.sizes)

    return _compare_over_batch_sizes("poet-train", jobs, scale)


def search(scale: Scale) -> Iterator[Row]:
    return _compare_over_batch_sizes("poet-beam", lambda size: search_jobs(size, "auto", scale.sizes), scale)


def warm_seconds(scale: Scale, *jobs: Job) -> list[float]:
    """Return each job's median time, after one call that compiles its kernels and one that captures its graph."""
    for job in 2 * jobs:
        seconds_per_call(job)
    return median_seconds(*jobs, rounds=scale.rounds, seconds_per_turn=scale.seconds_per_turn)


def with_target(result: Row, target: str, is_met: bool) -> Row:
    return result | {"target": target, "meets_target": is_met}


def _compare_over_batch_sizes(name: str, jobs: Callable[[int], tuple[Job, Job]], scale: Scale) -> Iterator[Row]:
    """Yield two comparisons: at the first batch size, and with each side at its own best size."""
    sizes = scale.batch_sizes
    ours, plain = zip(*([_rate(job, size, scale) for job in jobs(size)] for size in sizes), strict=True)
    best_sizes = [sizes[rates.index(max(rates))] for rates in (ours, plain)]
    for result in (
        row(f"{name}-{sizes[0]}", ours[0], plain[0], "videos/s"),
        row(f"{name}-best", max(ours), max(plain), "videos/s", batches=best_sizes),
    ):
        yield with_target(result, f"{TARGET_RATIO}x", result["ratio"] >= TARGET_RATIO)


def _rate(job: Job, size: int, scale: Scale) -> float:
    """Return videos per second, or 0 if the batch does not fit the GPU's memory."""
    try:
        return size / warm_seconds(scale, job)[0]
    except torch.OutOfMemoryError:
        return 0
