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
from benchmarks.timing import Job, Options, Row, race, row, seconds_per_call
from poet.models.interface import CaptionModel
from poet.models.kernels.linear import repeated_product
from poet.models.search import beam_search
from poet.training.distributed import ProcessGroup
from poet.training.loop import Updater
from poet.training.objectives import TrainingBatch, cross_entropy
from poet.utils.devices import autocast, compute_dtype, select_device

BEAMS, LR = 5, 4e-4
DROPOUT, FEATURE_DROPOUT, SMOOTHING, WEIGHT_DECAY = 0.3, 0.2, 0.1, 0.05  # the defaults, which are the costlier
SECONDS_WHEN_CROWDED = 8

Sample = tuple[Tensor, ...]


def plain_model() -> plain_poet.PlainPoet:
    torch.manual_seed(0)
    return plain_poet.PlainPoet().to(select_device())


def random_sample(size: int) -> Sample:
    return tuple(tensor.to(select_device()) for tensor in plain_poet.random_batch(plain_poet.Sizes(), size))


def our_steps(model: CaptionModel, lessons: Sequence[TrainingBatch], precision: str) -> Job:
    """The step that training runs, so it also pays for dropout, label smoothing and clipping."""
    updater, phase = (
        Updater(model, WEIGHT_DECAY, FEATURE_DROPOUT, precision, ProcessGroup()),
        cross_entropy(model, SMOOTHING),
    )
    updater.begin(phase)
    return lambda: [updater.step(phase, lesson, LR, lesson.captions.numel()).tolist() for lesson in lessons]


def training_jobs(samples: Sequence[Sample], precision: str) -> tuple[Job, Job]:
    plain, lessons = plain_model(), [TrainingBatch(as_batch(*inputs), captions) for *inputs, captions in samples]
    adam = torch.optim.Adam(plain.parameters(), lr=LR)
    ours = our_steps(twin_of(plain, DROPOUT), lessons, precision)
    return ours, lambda: [plain_poet.train_step(plain, adam, sample) for sample in samples]


def with_ceiling(result: Row, job_for_one_video: Job, precision: str) -> Row:
    """The ceiling is the rate at which the hardware could do the plain model's matrix products and nothing else."""
    with FlopCounterMode(display=False) as counter:
        job_for_one_video()
    with autocast(device := select_device(), precision):
        side = 8192 if device.type == "cuda" else 2048
        square = torch.randn(side, side, device=device, dtype=compute_dtype(device))
    products = partial(torch.mm, square), repeated_product(square)  # torch's own is not always the fastest
    rate = 2 * side**3 / min(seconds_per_call(partial(product, square), 0.2) for product in 2 * products)
    return result | {"share_of_ceiling": result["ours"] * counter.get_total_flops() / rate}


def poet_train(options: Options, name: str = "poet-train") -> Iterator[Row]:
    result = race(name, *training_jobs([random_sample(options.batch_size)], options.precision), options.batch_size)
    yield with_ceiling(result, training_jobs([random_sample(1)], options.precision)[1], options.precision)


def poet_train_float32(options: Options) -> Iterator[Row]:
    return poet_train(replace(options, precision="float32"), "poet-train-float32")


def ragged(sample: Sample, longest: int) -> Sample:
    frames, parts, aspects, captions = sample
    positions = torch.arange(longest + 2, device=captions.device)
    ends = torch.randint(longest // 2, longest + 2, (len(captions), 1), device=captions.device)
    captions = captions[:, : longest + 2].where(positions < ends, plain_poet.EOS * (positions == ends))
    listed = torch.randint_like(aspects[:, :1], 1, aspects.size(1) + 1)
    return frames, parts, aspects * (torch.arange(aspects.size(1), device=aspects.device) < listed), captions


def poet_train_ragged(options: Options) -> Iterator[Row]:
    """Every batch has another shape, and the last is short."""
    sizes = [options.batch_size, options.batch_size // 3 + 1]
    samples = [ragged(random_sample(size), longest) for size, longest in zip(sizes, (27, 16), strict=True)]
    yield race("poet-train-ragged", *training_jobs(samples, options.precision), sum(sizes))


def search_jobs(size: int, precision: str) -> tuple[Job, Job]:
    plain, (frames, parts, aspects, _) = plain_model(), random_sample(size)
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
    result = race("poet-beam", *search_jobs(options.batch_size, options.precision), options.batch_size)
    yield with_ceiling(result, search_jobs(1, options.precision)[1], options.precision)


def _status_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def _peak_megabytes(side: int, options: Options) -> float:
    """What two steps add to a process that has its model and has run once on one video."""
    training_jobs([random_sample(1)], options.precision)[side]()
    job = training_jobs([random_sample(options.batch_size)], options.precision)[side]
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = _status_megabytes("VmRSS")
    job(), job()
    return torch.cuda.max_memory_allocated() / 1e6 if torch.cuda.is_available() else _status_megabytes("VmHWM") - before


def poet_memory(options: Options) -> Iterator[Row]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        ours, baseline = fresh.map(_peak_megabytes, (0, 1), (options, options))
    yield row("poet-memory", ours, baseline, "MB")


def crowded(options: Options) -> Iterator[Row]:
    """A small training step beside busy loops. The baseline is the step's rate alone, times its share of the cores."""
    job = training_jobs([random_sample(2)], options.precision)[0]
    job()
    alone = 1 / seconds_per_call(job, SECONDS_WHEN_CROWDED)
    threads, cores = torch.get_num_threads(), len(os.sched_getaffinity(0))
    for loops in (cores // 2, 2 * cores):
        with ExitStack() as others:
            for _ in range(loops):
                # In this session, as Linux may otherwise share the cores by session and not by thread.
                loop = others.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
                others.callback(loop.kill)
            seconds_per_call(job, 1)
            rate = 1 / seconds_per_call(job, SECONDS_WHEN_CROWDED)
        yield row(f"crowded: {loops} busy loops", rate, alone * min(1, cores / (threads + loops)), "steps/s")
