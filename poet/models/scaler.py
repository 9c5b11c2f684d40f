"""Standardises features. A backbone's vectors share a large mean that hides what tells products apart."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from poet.features.store import Rows

ITEMS_SAMPLED, FRAMES_SAMPLED = 2000, 4


class Scaler(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, features: Callable[[int], Rows], count: int) -> None:
        items = map(features, range(0, count, math.ceil(count / ITEMS_SAMPLED)))
        sample = np.concatenate([rows[:: math.ceil(len(rows) / FRAMES_SAMPLED)] for rows in items], dtype=np.float32)
        spread = sample.std(0)
        self.mean.copy_(torch.from_numpy(sample.mean(0)))
        # A dimension that hardly varies in training must not explode when it does later.
        self.scale.copy_(torch.from_numpy(1 / np.maximum(spread, 0.1 * spread.mean() or 1)))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean).mul_(self.scale)
