"""The trainer of the hierarchical captioner: the critic, then cross-entropy, then worker and manager in turns."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from poet.models.hrl import Baseline, Critic, Hierarchical, Manager, ManagerState
from poet.models.interface import CaptionModel
from poet.settings import Train
from poet.text.special import EOS, PAD
from poet.training.caption_model import CaptionModelTrainer
from poet.training.loop import TrainingStage
from poet.training.objectives import (
    Metric,
    Objective,
    Ratio,
    Rollout,
    TrainingBatch,
    leave_one_out_mean,
    mean_reward,
    roll_out,
)

CRITIC_EPOCHS = 3
CRITIC_LR = 0.01
BASELINE_ERROR_DIVISOR = 100  # scales the baseline's squared error down beside the policy gradient
# Greedy captions under slightly different goals are mostly alike, so the manager learns as much from fewer.
MANAGER_SAMPLES_DIVISOR = 3
MIN_SAMPLES = 2  # a sample's baseline is the mean of the others


class HierarchicalTrainer(CaptionModelTrainer):
    """Trains `hrl`, `hrl-xe` and `hrl-flat`."""

    def plan_stages(self, model: CaptionModel) -> list[TrainingStage]:
        assert isinstance(model, Hierarchical)
        stages = []
        parameters = list(model.parameters())
        if model.manager:
            critic = model.manager.critic
            stages.append(TrainingStage([critic_objective(critic)], CRITIC_EPOCHS, CRITIC_LR))
            parameters = _parameters_except(model, critic.parameters())  # the critic then stays frozen

        stages.append(self.cross_entropy_stage(model, parameters))
        if model.reinforce:
            stages.append(self._reinforcement_stage(model))
        if self.job.self_critical:
            stages.append(self.self_critical_stage(model, parameters))
        return stages

    def _reinforcement_stage(self, model: Hierarchical) -> TrainingStage:
        settings = self.job.settings
        worker = worker_objective(model, settings)
        if not model.manager:
            return TrainingStage([worker], settings.rl_epochs, settings.rl_lr)

        turns = [worker] * model.worker_turns + [manager_objective(model, model.manager, settings)]
        # `rl_epochs` counts the worker's epochs, so it gets as many with a manager as without.
        epochs = settings.rl_epochs * len(turns) // model.worker_turns
        return TrainingStage(turns, epochs, settings.rl_lr)


def critic_objective(critic: Critic) -> Objective:
    """Return the objective that teaches the critic where the references' phrases end. It is validated by F1."""

    def logits_and_labels(batch: TrainingBatch) -> tuple[Tensor, Tensor]:
        is_word = batch.captions > EOS
        logits, _ = critic(batch.captions)
        return logits[is_word], batch.phrase_ends()[is_word]

    def compute_loss(batch: TrainingBatch) -> tuple[Tensor, Ratio]:
        logits, labels = logits_and_labels(batch)
        loss = F.binary_cross_entropy_with_logits(logits, labels.float(), reduction="sum")
        return loss, (loss, loss.new_tensor(len(labels)))

    def f1_percent(batch: TrainingBatch) -> Ratio:
        logits, labels = logits_and_labels(batch)
        predicted = logits > 0
        true_positives = (labels & predicted).sum()
        return 100 * 2 * true_positives, labels.sum() + predicted.sum()

    validation_metric = Metric("critic_F1", f1_percent)
    return Objective("critic_loss", list(critic.parameters()), compute_loss, validation_metric=validation_metric)


def worker_objective(model: Hierarchical, settings: Train) -> Objective:
    """Return REINFORCE for the worker, which explores by sampling words under goals without noise."""

    def compute_loss(batch: TrainingBatch) -> tuple[Tensor, Ratio]:
        memory, state = model.encode(batch.inputs)
        rollout = roll_out(model, memory, state, settings, batch.max_rollout_words)
        rewards = batch.rewards(rollout.words)
        hidden, *_ = _stacked_states(rollout)
        word_clock = torch.arange(rewards.size(-1), device=rewards.device)
        returns = discounted_returns(rewards, word_clock, settings.rl_discount)
        return _reinforce_loss(rollout, returns, model.baseline, hidden), mean_reward(rewards)

    parameters = _parameters_except(model, model.manager.parameters() if model.manager else ())
    return Objective("worker_reward", parameters, compute_loss, is_rl=True)


def manager_objective(model: Hierarchical, manager: Manager, settings: Train) -> Objective:
    """Return REINFORCE for the manager, which explores by noisy goals under which the worker writes greedily."""
    samples = max(MIN_SAMPLES, settings.rl_samples // MANAGER_SAMPLES_DIVISOR)
    settings = settings.model_copy(update={"rl_samples": samples})

    def compute_loss(batch: TrainingBatch) -> tuple[Tensor, Ratio]:
        memory, state = model.encode(batch.inputs, model.goal_noise)
        rollout = roll_out(model, memory, state, settings, batch.max_rollout_words, greedy=True)
        rewards = batch.rewards(rollout.words)
        states = ManagerState.within(_stacked_states(rollout))
        goal_clock = states.is_new_goal[..., 0].cumsum(-1)
        returns = discounted_returns(rewards, goal_clock, settings.rl_discount)
        return _reinforce_loss(rollout, returns, manager.baseline, states.h), mean_reward(rewards)

    parameters = _parameters_except(manager, manager.critic.parameters())
    return Objective("manager_reward", parameters, compute_loss, is_rl=True)


def discounted_returns(rewards: Tensor, clock: Tensor, discount: float) -> Tensor:
    """Return, for rewards [..., T], the sum of those from each word's tick on, discounted by the ticks between.

    The worker's clock ticks at every word, and the manager's at every goal.
    """
    ticks_ahead = clock[..., None, :] - clock[..., None]
    weights = discount ** ticks_ahead.clamp(min=0) * (ticks_ahead >= 0)
    return (weights * rewards[..., None, :]).sum(-1)


def _reinforce_loss(rollout: Rollout, returns: Tensor, baseline: Baseline, hidden: Tensor) -> Tensor:
    """Return the policy gradient's loss plus the baseline's squared error, which does not reach the hidden states.

    The expected return is that of the item's other samples, corrected by the baseline's regression on the state.
    The state alone cannot know the references, and with one reference an item's returns depend mostly on it.
    """
    with torch.autocast(hidden.device.type, enabled=False):
        correction = baseline(hidden.detach())[..., 0]
        advantages = (returns - leave_one_out_mean(returns) - correction) * (rollout.words != PAD)
    baseline_error = advantages.square() / BASELINE_ERROR_DIVISOR
    return (baseline_error - advantages.detach() * rollout.log_probabilities).mean(1).sum()


def _stacked_states(rollout: Rollout) -> tuple[Tensor, ...]:
    """Return each tensor of the decoder's state at all steps, as [B, K, T, ...]."""
    return tuple(torch.stack(steps, 2) for steps in zip(*rollout.states, strict=True))


def _parameters_except(module: nn.Module, others: Iterable[nn.Parameter]) -> list[nn.Parameter]:
    excluded = set(others)
    return [parameter for parameter in module.parameters() if parameter not in excluded]
