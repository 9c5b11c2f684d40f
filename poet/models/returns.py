"""From each word's gain to its discounted return and its advantage."""

import torch
from torch import Tensor, nn

from poet.models.phases import mean_of_others


def discounted(gains: Tensor, clock: Tensor, discount: float) -> Tensor:
    """For gains [..., T]: the sum of those from each word's tick of the clock on, discounted by the ticks between.

    The worker's clock ticks at every word, and the manager's at every goal.
    """
    ahead = clock[..., None, :] - clock[..., None]
    return (discount ** ahead.clamp(min=0) * (ahead >= 0) * gains[..., None, :]).sum(-1)


class Baseline(nn.Linear):
    """The return to expect: that of the item's other samples, corrected by a regression on the state.

    The state alone cannot know the references, and with one reference an item's returns depend mostly on it.
    """

    def __init__(self, width: int) -> None:
        super().__init__(width, 1)
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def loss(self, returns: Tensor, states: Tensor, log_probabilities: Tensor, real: Tensor) -> Tensor:
        """REINFORCE for samples [B, K, T], and this regression's own error, which reaches no state."""
        with torch.autocast(states.device.type, enabled=False):
            advantages = (returns - mean_of_others(returns) - self(states.detach())[..., 0]) * real
        return (advantages.square() / 100 - advantages.detach() * log_probabilities).mean(1).sum()
