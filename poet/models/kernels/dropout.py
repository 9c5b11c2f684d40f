"""Dropout that draws four decisions from one random number. On a CPU, torch's own draws can outweigh the products."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def dropout(x: Tensor, share: float, training: bool = True) -> Tensor:
    if not (training and share and x.is_cpu):
        return F.dropout(x, share, training)
    bits = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    kept = bits[: x.numel()].view(x.shape) >= min(round(share * 2**16) - 2**15, 2**15 - 1)
    return x * kept.to(x.dtype).div_(1 - share)


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p, self.training)
