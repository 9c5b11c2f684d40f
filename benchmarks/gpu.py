"""`python -m benchmarks.gpu`: checks and times Poet on a GPU. It needs only torch, NumPy and a checkout."""

import json
import sys
from collections.abc import Callable, Iterator

import torch

from benchmarks import model
from benchmarks.oracle import as_batch, name_in_poet, twin_of
from benchmarks.timing import Job, Row, median_seconds, row, seconds_per_call

BFVD_TRAINING_VIDEOS = 28_058
BATCH_SIZES = (64, 128, 256, 512, 1024)


def check(batch_size: int = 4) -> None:
    """Raise AssertionError unless the float32 logits and gradients equal the oracle's."""
    plain = model.plain_model()
    *inputs, captions = model.random_sample(batch_size)
    ours = twin_of(plain)
    found = ours(as_batch(*inputs), captions)
    expected = plain(*inputs, captions)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    (found.square().mean() + expected.square().mean()).backward()
    for name, parameter in plain.named_parameters():
        torch.testing.assert_close(ours.get_parameter(name_in_poet(name)).grad, parameter.grad, atol=1e-4, rtol=1e-2)


def _rate(job: Job, size: int) -> float:
    """Return videos per second, or 0 if the batch does not fit the GPU's memory."""
    try:
        job()
        job()  # which captures a CUDA graph
        return size / median_seconds(job)[0]
    except torch.OutOfMemoryError:
        return 0


def rows(name: str, jobs: Callable[[int], tuple[Job, Job]], sizes: tuple[int, ...] = BATCH_SIZES) -> Iterator[Row]:
    """Yield two comparisons: at the first batch size, and with each side at its own best size."""
    first_call = seconds_per_call(jobs(sizes[0])[0])
    ours, plain = [], []
    for size in sizes:
        our_rate, plain_rate = (_rate(job, size) for job in jobs(size))
        ours.append(our_rate)
        plain.append(plain_rate)
    yield row(f"{name}-{sizes[0]}", ours[0], plain[0], "videos/s", first_call_seconds=first_call)

    best_sizes = [sizes[rates.index(max(rates))] for rates in (ours, plain)]
    epoch = {"bfvd_epoch_seconds": BFVD_TRAINING_VIDEOS / max(ours)} if "train" in name else {}
    yield row(f"{name}-best", max(ours), max(plain), "videos/s", batches=best_sizes, **epoch)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("there is no GPU here; `python -m benchmarks` times the CPU")
    check()
    print(torch.cuda.get_device_name(), "matches the oracle", file=sys.stderr)
    train = rows("poet-train", lambda size: model.training_jobs([model.random_sample(size)], "auto"))
    search = rows("poet-beam", lambda size: model.search_jobs(size, "auto"))
    print(json.dumps([*train, *search], indent=1))


if __name__ == "__main__":
    main()
