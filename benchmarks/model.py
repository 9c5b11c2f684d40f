"""Poet's default path against plain_poet.py: the paper's sizes, the same weights and the same batches."""

import gc
import multiprocessing
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import plain_poet
from benchmarks.oracle import as_batch, twin_of
from benchmarks.timing import Job, Options, Row, compare_rates, row, seconds_per_call
from poet.models.interface import CaptionModel
from poet.models.kernels.linear import repeated_product
from poet.models.search import beam_search
from poet.training.distributed import ProcessGroup
from poet.training.objectives import TrainingBatch, cross_entropy
from poet.training.optimizer import Optimizer
from poet.utils.devices import autocast, compute_dtype, select_device

PAPER_SIZES = plain_poet.Sizes()
BEAMS = 5
LR = 4e-4
# Training's defaults, which cost more than none.
DROPOUT = 0.3
FEATURE_DROPOUT = 0.2
SMOOTHING = 0.1
WEIGHT_DECAY = 0.05

CEILING_MATRIX_SIDE = {"cpu": 2048, "cuda": 8192}
CEILING_SECONDS = 0.2
RAGGED_MAX_WORDS = (27, 16)  # in the full batch, and in the short one
SECONDS_WHEN_CROWDED = 8
OURS, PLAIN = 0, 1  # positions in a pair of jobs

Sample = tuple[Tensor, ...]  # frames, parts, aspects and captions


def plain_model(sizes: plain_poet.Sizes = PAPER_SIZES) -> plain_poet.PlainPoet:
    torch.manual_seed(0)
    return plain_poet.PlainPoet(sizes).to(select_device())


def random_sample(size: int, sizes: plain_poet.Sizes = PAPER_SIZES) -> Sample:
    return tuple(tensor.to(select_device()) for tensor in plain_poet.random_batch(sizes, size))


def our_steps(model: CaptionModel, batches: Sequence[TrainingBatch], precision: str) -> Job:
    """Return a job of the steps that training runs, so it also pays for dropout, label smoothing and clipping."""
    optimizer = Optimizer(model, WEIGHT_DECAY, FEATURE_DROPOUT, precision, ProcessGroup())
    objective = cross_entropy(model, list(model.parameters()), SMOOTHING)
    optimizer.prepare(objective)
    return lambda: [optimizer.step(objective, batch, LR, batch.captions.numel()).tolist() for batch in batches]


def training_jobs(samples: Sequence[Sample], precision: str, sizes: plain_poet.Sizes = PAPER_SIZES) -> tuple[Job, Job]:
    """Return our job and the plain model's, which each take a training step on every sample."""
    plain = plain_model(sizes)
    adam = torch.optim.Adam(plain.parameters(), lr=LR)
    batches = [TrainingBatch(as_batch(*inputs), captions) for *inputs, captions in samples]
    ours = our_steps(twin_of(plain, DROPOUT), batches, precision)
    return ours, lambda: [plain_poet.train_step(plain, adam, sample) for sample in samples]


def with_ceiling(result: Row, plain_job_for_one_video: Job, precision: str) -> Row:
    """Add our share of the ceiling: the rate at which the hardware could do just the plain model's matrix products."""
    with FlopCounterMode(display=False) as counter:
        plain_job_for_one_video()
    return result | {"share_of_ceiling": result["ours"] * counter.get_total_flops() / peak_flops(precision)}


def peak_flops(precision: str, side: int | None = None) -> float:
    device = select_device()
    side = side or CEILING_MATRIX_SIDE[device.type]
    with autocast(device, precision):
        square = torch.randn(side, side, device=device, dtype=compute_dtype(device))
    products = (partial(torch.mm, square), repeated_product(square))  # torch's own is not always the fastest
    seconds = [seconds_per_call(partial(product, square), CEILING_SECONDS) for _ in range(2) for product in products]
    return 2 * side**3 / min(seconds)


def poet_train(options: Options, name: str = "poet-train") -> Iterator[Row]:
    result = compare_rates(
        name, *training_jobs([random_sample(options.batch_size)], options.precision), options.batch_size
    )
    yield with_ceiling(result, training_jobs([random_sample(1)], options.precision)[PLAIN], options.precision)


def poet_train_float32(options: Options) -> Iterator[Row]:
    return poet_train(replace(options, precision="float32"), "poet-train-float32")


def ragged(sample: Sample, longest: int) -> Sample:
    """Return the sample with captions of up to `longest` words, and with aspect lists of random lengths."""
    frames, parts, aspects, captions = sample
    positions = torch.arange(longest + 2, device=captions.device)
    ends = torch.randint(longest // 2, longest + 2, (len(captions), 1), device=captions.device)
    captions = captions[:, : longest + 2].where(positions < ends, plain_poet.EOS * (positions == ends))
    aspect_counts = torch.randint_like(aspects[:, :1], 1, aspects.size(1) + 1)
    is_listed = torch.arange(aspects.size(1), device=aspects.device) < aspect_counts
    return frames, parts, aspects * is_listed, captions


def poet_train_ragged(options: Options) -> Iterator[Row]:
    """Time training on batches of different shapes, of which the last is short."""
    sizes = [options.batch_size, options.batch_size // 3 + 1]
    samples = [ragged(random_sample(size), longest) for size, longest in zip(sizes, RAGGED_MAX_WORDS, strict=True)]
    yield compare_rates("poet-train-ragged", *training_jobs(samples, options.precision), sum(sizes))


def search_jobs(size: int, precision: str, sizes: plain_poet.Sizes = PAPER_SIZES) -> tuple[Job, Job]:
    """Return our job and the plain model's, which each search for the captions of `size` videos."""
    plain = plain_model(sizes)
    frames, parts, aspects, _ = random_sample(size, sizes)
    ours = twin_of(plain).eval()

    def search() -> Tensor:
        with autocast(ours.device, precision):
            return beam_search(ours, as_batch(frames, parts, aspects), plain.sizes.max_words, BEAMS).cpu()

    def plain_search() -> Tensor:
        return plain.beam_search(frames, parts, aspects, BEAMS).cpu()

    if search().size(1) != plain.sizes.max_words + 1:
        raise RuntimeError("the search ended early, so its time does not compare")
    return search, plain_search


def poet_beam(options: Options) -> Iterator[Row]:
    result = compare_rates("poet-beam", *search_jobs(options.batch_size, options.precision), options.batch_size)
    yield with_ceiling(result, search_jobs(1, options.precision)[PLAIN], options.precision)


def _status_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def _peak_megabytes(side: int, options: Options) -> float:
    """Return the memory that two steps add to a process that has its model and has run once on one video."""
    training_jobs([random_sample(1)], options.precision)[side]()
    job = training_jobs([random_sample(options.batch_size)], options.precision)[side]
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = _status_megabytes("VmRSS")
    job()
    job()
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated() / 1e6
    return _status_megabytes("VmHWM") - before


def poet_memory(options: Options) -> Iterator[Row]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh_processes:
        ours, baseline = fresh_processes.map(_peak_megabytes, (OURS, PLAIN), (options, options))
    yield row("poet-memory", ours, baseline, "MB")


def crowded(options: Options) -> Iterator[Row]:
    """Time a small training step beside busy loops. The baseline is its rate alone, times its share of the cores."""
    job = training_jobs([random_sample(2)], options.precision)[OURS]
    job()
    alone = 1 / seconds_per_call(job, SECONDS_WHEN_CROWDED)
    threads = torch.get_num_threads()
    cores = len(os.sched_getaffinity(0))
    for loops in (cores // 2, 2 * cores):
        with ExitStack() as others:
            for _ in range(loops):
                # In this session, as Linux may otherwise share the cores by session and not by thread.
                loop = others.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
                others.callback(loop.kill)
            seconds_per_call(job, 1)
            rate = 1 / seconds_per_call(job, SECONDS_WHEN_CROWDED)
        yield row(f"crowded: {loops} busy loops", rate, alone * min(1, cores / (threads + loops)), "steps/s")
