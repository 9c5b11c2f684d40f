"""The hierarchical captioner (Wang et al., CVPR 2018): a manager sets a goal, and a worker writes a phrase for it.

Both attend to the aspects beside the frames. docs/reinforcement.md lists the departures.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from poet.models.interface import Batch, CaptionModel, Focus, Sizes, State
from poet.models.kernels.dispatch import Reader
from poet.models.kernels.linear import Linear, StepLinear
from poet.models.layers import (
    LSTM,
    AdditiveAttention,
    FramesAndAspects,
    LSTMStep,
    Masked,
    WordEmbedding,
    masked_mean,
    word_head,
)
from poet.settings import Train
from poet.text.special import EOS, PAD, SOS, UNK
from poet.training.objectives import (
    Objective,
    Ratio,
    TrainingBatch,
    mean_of_others,
    mean_reward,
    parameters_except,
    roll_out,
)

# The internal critic: a small GRU that reads the words so far, and says whether a phrase has ended.

CRITIC_WIDTH = 64


class Critic(nn.Module):
    def __init__(self, words: int) -> None:
        super().__init__()
        self.word, self.gru, self.verdict = (
            nn.Embedding(words, CRITIC_WIDTH),
            nn.GRU(CRITIC_WIDTH, CRITIC_WIDTH, batch_first=True),
            nn.Linear(CRITIC_WIDTH, 1),
        )

    def forward(self, words: Tensor, h: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """For words [N, T]: the logits [N, T] of a phrase ending at each, and the next state [1, N, WIDTH]."""
        with torch.autocast(words.device.type, enabled=False):  # rounding would move the ends
            outputs, h = self.gru(self.word(words.where(words < self.word.num_embeddings, UNK)), h)
            return self.verdict(outputs)[..., 0], h

    @torch.no_grad()
    def step(self, words: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        """For one word [B, K] of each caption: whether a new goal is due [B, K, 1], and the next state."""
        logits, after = self(words.reshape(-1, 1), h.reshape(1, -1, CRITIC_WIDTH).contiguous())
        return ((logits.view_as(words) > 0) | (words == SOS))[..., None], after.view_as(h)

    def phase(self) -> Objective:
        def judged(lesson: TrainingBatch) -> tuple[Tensor, Tensor]:
            is_word = lesson.captions > EOS
            return self(lesson.captions)[0][is_word], lesson.phrase_ends()[is_word]

        def teach(lesson: TrainingBatch) -> tuple[Tensor, Ratio]:
            logits, ends = judged(lesson)
            loss = F.binary_cross_entropy_with_logits(logits, ends.float(), reduction="sum")
            return loss, (loss, loss.new_tensor(len(ends)))

        def f1(lesson: TrainingBatch) -> Ratio:
            logits, ends = judged(lesson)
            return 200 * (ends & (logits > 0)).sum(), ends.sum() + (logits > 0).sum()

        return Objective("critic_loss", list(self.parameters()), teach, check=("critic_F1", f1))


# From each word's gain to its discounted return and its advantage.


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


class Plan(NamedTuple):
    """The manager's part of the state."""

    h: Tensor
    c: Tensor
    goal: Tensor
    is_new: Tensor  # whether the goal was set at this step
    critic: Tensor


Planner = Callable[[Plan, Tensor, Tensor], Plan]


class Memory(NamedTuple):
    frames: int
    read: Reader
    lstm: LSTMStep
    manager: tuple[Reader, Planner] | None


def _joined(first: Masked, second: Masked) -> Masked:
    return torch.cat([first[0], second[0]], 1), torch.cat([first[1], second[1]], 1)


class Manager(nn.Module):
    def __init__(self, sizes: Sizes, goal_size: int) -> None:
        super().__init__()
        width = sizes.width
        self.encoder, self.attention = LSTM(width, width), AdditiveAttention(width)
        self.lstm, self.goal = LSTM(width, width, context_width=2 * width), Linear(width, goal_size, bias=False)
        self.baseline, self.critic = Baseline(width), Critic(sizes.words)

    def over(self, video: Masked, aspects: Masked, noise: float) -> tuple[Reader, Planner, Plan]:
        frames, frame_mask = video
        seen, summary, _ = self.encoder.read(frames, frame_mask)
        read = self.attention.over(*_joined((frames + seen, frame_mask), aspects))
        lstm, to_goal = self.lstm.stepper(), StepLinear(self.goal.weight)
        overview = self.lstm.project(summary + masked_mean(*aspects))

        def step(plan: Plan, words: Tensor, worker: Tensor) -> Plan:
            is_due, critic_state = self.critic.step(words, plan.critic)
            h, c = lstm(overview, torch.cat([read(plan.h)[0], worker], -1), plan.h, plan.c)
            goal = to_goal(h).float()
            if noise:
                goal = goal + noise * torch.randn_like(goal)
            kept = (new.where(is_due, old) for new, old in ((h, plan.h), (c, plan.c), (goal, plan.goal)))
            return Plan(next(kept), next(kept), next(kept), is_due, critic_state)

        def zeros(width: int) -> Tensor:
            return summary.new_zeros(len(summary), 1, width)

        first = Plan(summary, zeros(self.lstm.width), zeros(self.goal.out_features), zeros(1) > 0, zeros(CRITIC_WIDTH))
        return read, step, first


class Hierarchical(CaptionModel):
    def __init__(
        self,
        sizes: Sizes,
        *,
        goal_size: PositiveInt = 16,
        goal_noise: NonNegativeFloat = 0.1,
        worker_turns: PositiveInt = 3,
        manager: bool = True,
        reinforce: bool = True,
    ) -> None:
        super().__init__(sizes)
        width, self.goal_noise, self.reinforce = sizes.width, goal_noise, reinforce
        self.worker_turns = worker_turns  # for each of the manager's, whose goals change a caption far less
        self.inputs = FramesAndAspects(sizes)
        self.forwards, self.backwards = LSTM(width, width // 2), LSTM(width, width - width // 2)
        self.start, self.attention = Linear(2 * width, width), AdditiveAttention(width)
        self.word, self.lstm = WordEmbedding(sizes), LSTM(width, width, context_width=width + goal_size * manager)
        self.out, self.baseline = word_head(sizes), Baseline(width)
        self.manager = Manager(sizes, goal_size) if manager else None

    def encode(self, batch: Batch, noise: float = 0.0) -> tuple[Memory, State]:
        (frames, mask), aspects = self.inputs(batch)
        both = [self.forwards.read(frames, mask)[0], self.backwards.read(frames.flip(1), mask.flip(1))[0].flip(1)]
        video = frames + torch.cat(both, -1), mask
        c = self.start(torch.cat([masked_mean(*video), masked_mean(*aspects)], -1)).float()
        memory = Memory(mask.size(1), self.attention.over(*_joined(video, aspects)), self.lstm.stepper(), None)
        if not self.manager:
            return memory, (c.tanh(), c)
        read, step, plan = self.manager.over(video, aspects, noise)
        return memory._replace(manager=(read, step)), (c.tanh(), c, *plan)

    def embed(self, words: Tensor) -> Tensor:
        return words  # the critic reads the ids

    def step(self, memory: Memory, state: State, embedded: Tensor) -> tuple[Tensor, State]:
        return self._step(memory, state, embedded, self.lstm.project(self.word(embedded)))

    def unroll(self, memory: Memory, state: State, words: Tensor) -> Tensor:
        outputs = []
        for word, projected in zip(words.split(1, 1), self.lstm.project(self.word(words)).split(1, 1), strict=True):
            output, state = self._step(memory, state, word, projected)
            outputs.append(output)
        return torch.cat(outputs, 1)

    def _step(self, memory: Memory, state: State, words: Tensor, projected: Tensor) -> tuple[Tensor, State]:
        h, c = state[:2]
        context, plan = memory.read(h)[0], state[2:]
        if memory.manager:
            with torch.set_grad_enabled(torch.is_grad_enabled() and self._manager_learns()):  # else a goal is a given
                plan = memory.manager[1](Plan(*plan), words, h)
            context = torch.cat([context, plan.goal], -1)
        h, c = memory.lstm(projected, context, h, c)
        return h, (h, c, *plan)

    def _manager_learns(self) -> bool:
        return self.manager is not None and self.manager.goal.weight.requires_grad

    def predict(self, memory: Memory, outputs: Tensor) -> Tensor:
        return self.out(outputs)

    def focus(self, memory: Memory, before: State, after: State) -> Focus:
        weights = memory.read(before[0])[1]
        focus = Focus(frames=weights[..., : memory.frames, None], aspects=weights[..., memory.frames :])
        if not memory.manager:
            return focus
        planned = memory.manager[0](Plan(*before[2:]).h)[1]
        return focus._replace(new_goal=Plan(*after[2:]).is_new, goal_frames=planned[..., : memory.frames])

    def pretraining(self) -> list[Objective]:
        return [self.manager.critic.phase()] if self.manager else []

    def reinforcement(self, settings: Train) -> list[Objective]:
        if not self.reinforce:
            return []
        workers = parameters_except(self, self.manager.parameters() if self.manager else ())
        phases = [Objective("worker_reward", workers, partial(self._teach, settings, None), is_rewarded=True)]
        if self.manager:
            # Greedy captions under slightly different goals are mostly alike, so fewer tell as much.
            fewer = settings.model_copy(update={"rl_samples": max(2, settings.rl_samples // 3)})
            own = parameters_except(self.manager, self.manager.critic.parameters())
            phases *= self.worker_turns
            phases.append(Objective("manager_reward", own, partial(self._teach, fewer, self.manager), is_rewarded=True))
        return phases

    def _teach(self, settings: Train, manager: Manager | None, lesson: TrainingBatch) -> tuple[Tensor, Ratio]:
        """The worker explores by sampling words. The manager does by noisy goals, under which words are greedy."""
        encoded = self.encode(lesson.batch, self.goal_noise if manager else 0)
        drawn = roll_out(self, *encoded, settings, lesson.useful_words, greedy=bool(manager))
        gains, real = lesson.gains(drawn.words), drawn.words != PAD
        h, _, *plan = (torch.stack(steps, 2) for steps in zip(*drawn.states, strict=True))
        if manager:
            baseline, h, clock = manager.baseline, Plan(*plan).h, Plan(*plan).is_new[..., 0].cumsum(-1)
        else:
            baseline, clock = self.baseline, torch.arange(real.size(-1), device=real.device)
        returns = discounted(gains, clock, settings.rl_discount)
        return baseline.loss(returns, h, drawn.log_probabilities, real), mean_reward(gains)
