"""Recurrent cells whose inputs come in two parts: one known in advance, projected for all steps at once, and
a context that each step brings."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from poet.models.kernels.deferred import StepLinear
from poet.models.kernels.products import Linear, linear

GRUStep = Callable[[Tensor, Tensor, Tensor], Tensor]
LSTMStep = Callable[[Tensor, Tensor | None, Tensor, Tensor], tuple[Tensor, Tensor]]


class GRU(nn.GRUCell):
    """Eq. 17: a GRU on [word, context]."""

    def __init__(self, width: int) -> None:
        super().__init__(2 * width, width)

    def project(self, words: Tensor) -> Tensor:
        return linear(words, self.weight_ih[:, : self.hidden_size], self.bias_ih)

    def stepper(self) -> GRUStep:
        """A function from projected words, contexts and states to the next states, for one pass."""
        width = self.hidden_size
        from_context, from_state = StepLinear(self.weight_ih[:, width:]), StepLinear(self.weight_hh)

        def step(words: Tensor, context: Tensor, h: Tensor) -> Tensor:
            x_gates, x_new = (words + from_context(context)).float().split(2 * width, -1)
            h_gates, h_new = (from_state(h) + self.bias_hh).split(2 * width, -1)
            reset, keep = torch.sigmoid(x_gates + h_gates).chunk(2, -1)
            return torch.lerp(torch.tanh(torch.addcmul(x_new, reset, h_new)), h, keep)

        return step


class LSTM(nn.Module):
    def __init__(self, input_width: int, width: int, context_width: int = 0) -> None:
        super().__init__()
        self.width = width
        self.project = Linear(input_width, 4 * width)
        self.recur = Linear(context_width + width, 4 * width, bias=False)
        nn.init.ones_(self.project.bias[:width])  # remember by default

    def stepper(self) -> LSTMStep:
        return lstm_stepper(self.recur.weight)

    def read(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Outputs [B, T, D] for x [B, T, in], then h and c [B, 1, D] after each item's last real input."""
        return read_through(self.stepper(), self.project(x), mask)


def lstm_stepper(weight: Tensor) -> LSTMStep:
    """A function from projected inputs, contexts, h and c to the next h and c, for one pass."""
    recur, width = StepLinear(weight), len(weight) // 4

    def step(projected: Tensor, context: Tensor | None, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        mixed = projected + recur(h if context is None else torch.cat([context, h], -1))
        gates, new = mixed.float().split(3 * width, -1)
        forget, write, show = gates.sigmoid().chunk(3, -1)
        c = torch.addcmul(forget * c, write, new.tanh())
        return show * c.tanh(), c

    return step


def read_through(step: LSTMStep, projected: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    h = c = torch.zeros(len(mask), 1, projected.size(-1) // 4, device=mask.device)
    outputs = []
    for x, real, all_real in zip(projected.split(1, 1), mask[..., None].split(1, 1), mask.all(0).tolist(), strict=True):
        next_h, next_c = step(x, None, h, c)
        h, c = (next_h, next_c) if all_real else (next_h.where(real, h), next_c.where(real, c))
        outputs.append(h)
    return torch.cat(outputs, 1), h, c
