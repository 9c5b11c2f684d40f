"""Poet with the weights and inputs of plain_poet.py, for the benchmarks and the tests."""

import torch
from torch import Tensor

from benchmarks.plain_poet import PlainPoet
from poet.models.interface import Batch, Sizes
from poet.models.poet import Poet


def name_in_poet(name: str) -> str:
    """Return Poet's name for one of the plain model's weights."""
    return f"graph.{name}" if name.startswith(("part_", "frame_", "project_")) else name


def twin_of(plain: PlainPoet, dropout: float = 0) -> Poet:
    """Return a Poet with the plain model's sizes and weights, on its device."""
    plain_sizes = plain.sizes
    sizes = Sizes(
        frames=plain_sizes.frames,
        frame_dim=plain_sizes.frame_dim,
        parts=plain_sizes.parts,
        part_dim=plain_sizes.part_dim,
        words=plain_sizes.vocab,
        aspects=plain_sizes.aspect_vocab,
        aspect_keys=1,
        width=plain_sizes.hidden,
        dropout=dropout,
    )
    model = Poet(sizes, layers=plain_sizes.layers, gamma=plain_sizes.gamma)
    weights = {name_in_poet(name): weight for name, weight in plain.state_dict().items()}
    model.load_state_dict(weights | model.scaler.state_dict(prefix="scaler."))
    return model.to(plain.out.weight.device)


def as_batch(frames: Tensor, parts: Tensor, aspects: Tensor) -> Batch:
    """Return the plain model's inputs as Poet takes them: every frame is real, and there are no words to copy."""
    no_words = torch.zeros_like(aspects)
    return Batch(
        frames,
        parts,
        frame_mask=torch.ones_like(frames[..., 0], dtype=torch.bool),
        aspects=aspects,
        aspect_words=no_words,
        aspect_word_keys=no_words,
        aspect_word_aspects=no_words,
        aspect_word_forms=no_words,
    )
