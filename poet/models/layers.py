"""Layers that several models share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from poet.models.kernels.deferred import StepLinear
from poet.models.kernels.dispatch import Reader, attention_reader


def masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """The float32 mean [B, 1, D] of x [B, N, D] where mask [B, N] holds; zeros where it never does."""
    total = (x * mask[..., None]).sum(1, keepdim=True, dtype=torch.float32)
    return total / mask.sum(1).clamp(min=1)[:, None, None]


class AdditiveAttention(nn.Module):
    """w . tanh(W [value, query] + b), as in eq. 12 and 15."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.key = nn.Linear(width, width)
        self.query = nn.Linear(width, width, bias=False)
        self.score = nn.Linear(width, 1, bias=False)

    def over(self, values: Tensor, mask: Tensor) -> Reader:
        """A function from queries [B, Q, D] to contexts [B, Q, D] and weights [B, Q, K], for one pass."""
        read = attention_reader(self.key(values), values, self.score.weight[0], mask)
        project = StepLinear(self.query.weight)
        return lambda queries: read(project(queries))


class WordGRU(nn.GRUCell):
    """A GRU on [word, context] (eq. 17) that projects the words apart from the recurrence."""

    def __init__(self, width: int) -> None:
        super().__init__(2 * width, width)

    def project(self, words: Tensor) -> Tensor:
        return F.linear(words, self.weight_ih[:, : self.hidden_size], self.bias_ih)

    def stepper(self) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        """A function from projected words, contexts and states to the next states, for one pass."""
        width = self.hidden_size
        from_context, from_state = StepLinear(self.weight_ih[:, width:]), StepLinear(self.weight_hh)

        def step(words: Tensor, context: Tensor, h: Tensor) -> Tensor:
            x_gates, x_new = (words + from_context(context)).float().split(2 * width, -1)
            h_gates, h_new = (from_state(h) + self.bias_hh).split(2 * width, -1)
            reset, keep = torch.sigmoid(x_gates + h_gates).chunk(2, -1)
            return torch.lerp(torch.tanh(torch.addcmul(x_new, reset, h_new)), h, keep)

        return step
