"""What the training loop can optimise: the `Objective` interface, cross-entropy and self-critical training."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn

from poet.models.interface import Batch, CaptionModel, State
from poet.text.special import EOS, PAD, SOS, UNK

if TYPE_CHECKING:  # the GPU benchmark imports this file, and runs without pydantic
    from poet.settings import Train

# This far past the references' length, CIDEr's length penalty leaves little of any reward.
EXTRA_ROLLOUT_WORDS = 10

Ratio = tuple[Tensor, Tensor]  # a numerator and a denominator, each summed over batches and workers before dividing


def _not_given(*_: Tensor) -> Tensor:
    raise TypeError("this batch holds only captions")


class TrainingBatch(NamedTuple):
    """One worker's shard of a batch. Rewards and phrase ends are computed only if an objective asks for them."""

    inputs: Batch
    captions: Tensor  # [B, T], from SOS to EOS
    max_words: int = 0
    rewards: Callable[[Tensor], Tensor] = _not_given  # what each of words [B, K, T] adds to its caption's CIDEr
    phrase_ends: Callable[[], Tensor] = _not_given  # [B, T], true where a word of `captions` ends a phrase

    @property
    def max_rollout_words(self) -> int:
        """The length at which sampling can stop."""
        return min(self.max_words, self.captions.size(1) + EXTRA_ROLLOUT_WORDS)

    def count_targets(self) -> Tensor:
        """Return the number of words to predict, with each caption's EOS."""
        return (self.captions[:, 1:] != PAD).sum()


class Metric(NamedTuple):
    name: str
    compute: Callable[[TrainingBatch], Ratio]


@dataclass(frozen=True)
class Objective:
    """A loss, and the parameters that it trains. All others are frozen meanwhile."""

    metric_name: str  # of the ratio that `compute_loss` returns
    parameters: list[nn.Parameter]
    compute_loss: Callable[[TrainingBatch], tuple[Tensor, Ratio]]  # returns the summed loss, and a metric to log
    is_rl: bool = False  # reinforcement learning runs without dropout, whose noise would drown the reward's signal
    validation_metric: Metric | None = None  # replaces the captions' scores, so such an epoch is never the best
    uses_cuda_graphs: bool = False  # only for a loss that reads a batch's inputs and captions alone


def cross_entropy(model: CaptionModel, parameters: list[nn.Parameter], smoothing: float) -> Objective:
    """Return the objective of teacher forcing. Its metric is the loss per word."""

    def compute_loss(batch: TrainingBatch) -> tuple[Tensor, Ratio]:
        loss = model.loss(batch.inputs, batch.captions, smoothing)
        return loss, (loss, batch.count_targets())

    return Objective("loss", parameters, compute_loss, uses_cuda_graphs=model.uses_cuda_graphs)


def self_critical(model: CaptionModel, parameters: list[nn.Parameter], settings: "Train") -> Objective:
    """Return REINFORCE on CIDEr, with an item's other samples as the baseline (Rennie et al. 2017; Luo 2020)."""

    def compute_loss(batch: TrainingBatch) -> tuple[Tensor, Ratio]:
        memory, state = model.encode(batch.inputs)
        rollout = roll_out(model, memory, state, settings, batch.max_rollout_words)
        word_rewards = batch.rewards(rollout.words)
        rewards = word_rewards.sum(-1, keepdim=True)
        advantages = rewards - leave_one_out_mean(rewards)
        loss = -(advantages * rollout.log_probabilities).mean(1).sum()
        return loss, mean_reward(word_rewards)

    return Objective("reward", parameters, compute_loss, is_rl=True)


def leave_one_out_mean(x: Tensor) -> Tensor:
    """Return, for each sample in x [B, K, ...], the mean of its item's other samples."""
    return (x.sum(1, keepdim=True) - x) / (x.size(1) - 1)


def mean_reward(word_rewards: Tensor) -> Ratio:
    """Return the mean CIDEr of the captions whose words earned these rewards [B, K, T], times 100 as in reports."""
    items, samples = word_rewards.shape[:2]
    return 100 * word_rewards.sum(), word_rewards.new_tensor(items * samples)


class Rollout(NamedTuple):
    """Sampled captions, with the gradient of their probabilities."""

    words: Tensor  # [B, K, T]: up to EOS, then PAD. A caption that reached the limit has no EOS
    log_probabilities: Tensor  # [B, K, T], 0 at PAD
    states: list[State]  # the state from which each word was chosen


def roll_out(
    model: CaptionModel, memory: Any, state: State, settings: "Train", max_words: int, greedy: bool = False
) -> Rollout:
    """Sample `settings.rl_samples` captions for each item, which share its encoding.

    The policy is the model at a temperature: at 1, label smoothing alone puts a random word into most captions.
    """
    state = tuple(part.expand(-1, settings.rl_samples, *part.shape[2:]) for part in state)
    word = torch.full((len(state[0]), settings.rl_samples), SOS, device=model.device)
    done = torch.zeros_like(word, dtype=torch.bool)
    words, outputs, states = [], [], []
    for length in range(max_words + 1):
        output, state = model.step(memory, state, model.embed(word))
        logits = _policy_logits(model.predict(memory, output).detach(), settings.rl_temperature, length == 0)
        word = logits.argmax(-1) if greedy else _sample(logits)
        word.masked_fill_(done, PAD)
        words.append(word)
        outputs.append(output)
        states.append(state)
        done = done | (word == EOS)
        if done.all():
            break

    # Predict again for all steps at once, which is far cheaper to differentiate than each step's own logits.
    sampled = torch.stack(words, 2)
    mask = sampled != PAD
    logits = model.predict(memory, torch.stack(outputs, 2).flatten(1, 2))[mask.flatten(1)]
    is_first = mask.nonzero()[:, 2] == 0
    logits = _policy_logits(logits, settings.rl_temperature, is_first)
    chosen = logits.log_softmax(-1).gather(1, sampled[mask][:, None])
    return Rollout(sampled, chosen.new_zeros(sampled.shape).masked_scatter(mask, chosen), states)


def _policy_logits(logits: Tensor, temperature: float, is_first: Tensor | bool) -> Tensor:
    """Apply the temperature, and rule out special words and an empty caption."""
    logits = logits.float() / temperature
    logits[..., [PAD, SOS, UNK]] = -torch.inf
    logits[..., EOS] = logits[..., EOS].masked_fill(torch.as_tensor(is_first, device=logits.device), -torch.inf)
    return logits


def _sample(logits: Tensor) -> Tensor:
    """Draw with one random number for each caption, where `multinomial` takes one for each word of the vocabulary."""
    cumulative = logits.softmax(-1).cumsum(-1)
    threshold = cumulative[..., -1:] * (1 - torch.rand_like(cumulative[..., -1:]))
    return torch.searchsorted(cumulative, threshold)[..., 0].clamp_(max=logits.size(-1) - 1)
