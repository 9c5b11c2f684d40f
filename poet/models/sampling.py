"""Captions drawn word by word, with the gradient of their probabilities."""

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from poet.models.interface import CaptionModel, State
from poet.text.special import EOS, PAD, SOS, UNK

if TYPE_CHECKING:
    from poet.settings import Train


class Rollout(NamedTuple):
    words: Tensor  # [B, K, T]: up to EOS, then PAD. One that reached the limit has no EOS
    log_probabilities: Tensor  # [B, K, T], 0 at PAD
    states: list[State]  # from which each word was chosen


def roll_out(
    model: CaptionModel, memory: Any, state: State, settings: "Train", max_words: int, greedy: bool = False
) -> Rollout:
    """Several captions for each item, which share its encoding.

    The policy is the model at a temperature: at 1, label smoothing alone puts a random word into most captions.
    """
    state = tuple(part.expand(-1, settings.rl_samples, *part.shape[2:]) for part in state)
    word = torch.full((len(state[0]), settings.rl_samples), SOS, device=model.device)
    done, words, outputs, states = torch.zeros_like(word, dtype=torch.bool), [], [], []

    def policy(logits: Tensor, is_first: Tensor | bool) -> Tensor:
        logits = logits.float() / settings.rl_temperature
        logits[..., [PAD, SOS, UNK]] = -torch.inf
        logits[..., EOS] = logits[..., EOS].masked_fill(torch.as_tensor(is_first, device=logits.device), -torch.inf)
        return logits

    for length in range(max_words + 1):
        output, state = model.step(memory, state, model.embed(word))
        scores = policy(model.predict(memory, output).detach(), length == 0)
        word = (scores.argmax(-1) if greedy else _draw(scores)).masked_fill_(done, PAD)
        words.append(word)
        outputs.append(output)
        states.append(state)
        if (done := done | (word == EOS)).all():
            break
    chosen = torch.stack(words, 2)
    real = chosen != PAD
    # Again for all steps at once, which is far cheaper to differentiate than each step's own logits.
    logits = model.predict(memory, torch.stack(outputs, 2).flatten(1, 2))[real.flatten(1)]
    picked = policy(logits, real.nonzero()[:, 2] == 0).log_softmax(-1).gather(1, chosen[real][:, None])
    return Rollout(chosen, picked.new_zeros(chosen.shape).masked_scatter(real, picked), states)


def _draw(scores: Tensor) -> Tensor:
    """One random number for each caption, where `multinomial` takes one for each word of the vocabulary."""
    cumulative = scores.softmax(-1).cumsum(-1)
    height = cumulative[..., -1:] * (1 - torch.rand_like(cumulative[..., -1:]))
    return torch.searchsorted(cumulative, height)[..., 0].clamp_(max=scores.size(-1) - 1)
