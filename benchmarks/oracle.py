"""Poet with the weights and inputs of plain_poet.py, for the benchmarks and the tests."""

import torch
from torch import Tensor

from benchmarks.plain_poet import PlainPoet
from poet.models.interface import Batch, Sizes
from poet.models.poet import Poet


def name_in_poet(name: str) -> str:
    return f"graph.{name}" if name.startswith(("part_", "frame_", "project_")) else name


def twin_of(plain: PlainPoet, dropout: float = 0) -> Poet:
    s = plain.sizes
    sizes = Sizes(
        frames=s.frames,
        frame_dim=s.frame_dim,
        parts=s.parts,
        part_dim=s.part_dim,
        words=s.vocab,
        aspects=s.aspect_vocab,
        aspect_keys=1,
        width=s.hidden,
        dropout=dropout,
    )
    model = Poet(sizes, layers=s.layers, gamma=s.gamma)
    weights = {name_in_poet(name): weight for name, weight in plain.state_dict().items()}
    model.load_state_dict(weights | model.scaler.state_dict(prefix="scaler."))
    return model.to(plain.out.weight.device)


def as_batch(frames: Tensor, parts: Tensor, aspects: Tensor) -> Batch:
    no_words = torch.zeros_like(aspects)
    return Batch(frames, parts, torch.ones_like(frames[..., 0], dtype=torch.bool), aspects, *[no_words] * 4)
