"""Poet's default path against plain_poet.py: the paper's sizes, the same weights and the same batch."""

from typing import Any

import torch
from torch import Tensor

from benchmarks import plain_poet
from benchmarks.oracle import as_batch, twin_of
from benchmarks.timing import race
from poet.hardware import autocast, best_device
from poet.models.phases import Lesson, cross_entropy
from poet.models.search import beam_search
from poet.settings import Model, Train
from poet.training.team import Team
from poet.training.update import begin_phase, make_optimizer, train_step

BEAMS, LR = 5, 4e-4


def _plain(batch_size: int) -> tuple[plain_poet.PlainPoet, tuple[Tensor, ...]]:
    torch.manual_seed(0)
    plain = plain_poet.PlainPoet().to(best_device())
    return plain, tuple(tensor.to(best_device()) for tensor in plain_poet.random_batch(plain.sizes, batch_size))


def poet_train(name: str, batch_size: int, precision: Any) -> dict[str, Any]:
    """Ours is the step that training runs, so it also pays for dropout, label smoothing and clipping."""
    plain, sample = _plain(batch_size)
    ours, settings, (*inputs, captions) = twin_of(plain, Model().dropout), Train(lr=LR, precision=precision), sample
    optimizer, adam = make_optimizer(ours, settings), torch.optim.Adam(plain.parameters(), lr=LR)
    begin_phase(ours, phase := cross_entropy(ours, settings.label_smoothing))
    lesson = Lesson(as_batch(*inputs), captions)
    return race(
        name,
        lambda: train_step(phase, optimizer, lesson, captions.numel(), settings, Team()).tolist(),
        lambda: plain_poet.train_step(plain, adam, sample),
        batch_size,
    )


def poet_beam(name: str, batch_size: int, precision: Any) -> dict[str, Any]:
    plain, (frames, parts, aspects, _) = _plain(batch_size)
    ours = twin_of(plain).eval()

    def search() -> Tensor:
        with autocast(ours.device, precision):
            return beam_search(ours, as_batch(frames, parts, aspects), plain.sizes.max_words, BEAMS).cpu()

    def plain_search() -> Tensor:
        return plain.beam_search(frames, parts, aspects, BEAMS).cpu()

    if search().shape != plain_search().shape:
        raise RuntimeError("the searches took different numbers of steps, so their times do not compare")
    return race(name, search, plain_search, batch_size)
