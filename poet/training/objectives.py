"""The losses that the training loop can optimise: cross-entropy and self-critical."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn

from poet.models.interface import Batch, CaptionModel, State
from poet.text.special import EOS, PAD, SOS, UNK

# Captions drawn word by word, with the gradient of their probabilities.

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


# What a stretch of training asks of a model. The one loop runs any phase.

if TYPE_CHECKING:
    from poet.settings import Train


def _not_given(*_: Tensor) -> Tensor:
    raise TypeError("this lesson holds only captions")


class TrainingBatch(NamedTuple):
    """One worker's share of a batch."""

    batch: Batch
    captions: Tensor  # [B, T], from SOS to EOS
    max_words: int = 0
    gains: Callable[[Tensor], Tensor] = _not_given  # what each of words [B, K, T] adds to its caption's CIDEr
    phrase_ends: Callable[[], Tensor] = _not_given  # [B, T], for `captions`

    @property
    def useful_words(self) -> int:
        """Where drawing can stop: this far past the captions' length, CIDEr's penalty leaves little of any reward."""
        return min(self.max_words, self.captions.size(1) + 10)


Ratio = tuple[Tensor, Tensor]  # summed over batches and workers before it is divided


@dataclass(frozen=True)
class Objective:
    measure: str  # the name of the ratio that `teach` gives
    parameters: list[nn.Parameter]  # all others are frozen
    teach: Callable[[TrainingBatch], tuple[Tensor, Ratio]]  # the summed loss, and a figure to watch
    is_rewarded: bool = False  # it then runs without dropout, whose noise would drown the reward's signal
    check: tuple[str, Callable[[TrainingBatch], Ratio]] | None = (
        None  # a held-out figure, in place of the captions' scores
    )


def parameters_except(model: nn.Module, others: Iterable[nn.Parameter]) -> list[nn.Parameter]:
    excluded = set(others)
    return [parameter for parameter in model.parameters() if parameter not in excluded]


def _not_pretrained(model: CaptionModel) -> list[nn.Parameter]:
    return parameters_except(model, (p for phase in model.pretraining() for p in phase.parameters))


def cross_entropy(model: CaptionModel, smoothing: float) -> Objective:
    def teach(lesson: TrainingBatch) -> tuple[Tensor, Ratio]:
        loss = model.loss(lesson.batch, lesson.captions, smoothing)
        return loss, (loss, (lesson.captions[:, 1:] != PAD).sum())

    return Objective("loss", _not_pretrained(model), teach)


def self_critical(model: CaptionModel, settings: "Train") -> Objective:
    """REINFORCE on CIDEr, with the model's other samples as each one's baseline (Rennie et al. 2017; Luo 2020)."""

    def teach(lesson: TrainingBatch) -> tuple[Tensor, Ratio]:
        drawn = roll_out(model, *model.encode(lesson.batch), settings, lesson.useful_words)
        gains = lesson.gains(drawn.words)
        rewards = gains.sum(-1, keepdim=True)
        return -((rewards - mean_of_others(rewards)) * drawn.log_probabilities).mean(1).sum(), mean_reward(gains)

    return Objective("reward", _not_pretrained(model), teach, is_rewarded=True)


def mean_of_others(x: Tensor) -> Tensor:
    """For [B, K, ...]: the mean over an item's other samples."""
    return (x.sum(1, keepdim=True) - x) / (x.size(1) - 1)


def mean_reward(gains: Tensor) -> Ratio:
    return 100 * gains.sum(), gains.new_tensor(gains.size(0) * gains.size(1))
