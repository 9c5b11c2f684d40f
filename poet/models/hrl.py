"""The hierarchical captioner (Wang et al., CVPR 2018): a manager sets a goal, and a worker writes a phrase for it.

Both attend to the aspects beside the frames. poet/training/hierarchical.py holds their objectives, and
docs/reinforcement.md lists the departures from the paper.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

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
from poet.models.restraints import block_repeats
from poet.text.special import SOS, UNK

CRITIC_WIDTH = 64


class Critic(nn.Module):
    """The internal critic: a small GRU that reads the words so far, and says whether a phrase has ended."""

    def __init__(self, words: int) -> None:
        super().__init__()
        self.word = nn.Embedding(words, CRITIC_WIDTH)
        self.gru = nn.GRU(CRITIC_WIDTH, CRITIC_WIDTH, batch_first=True)
        self.verdict = nn.Linear(CRITIC_WIDTH, 1)

    def forward(self, words: Tensor, h: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the logits [N, T] of a phrase ending at each of words [N, T], and the next state [1, N, width]."""
        known = words.where(words < self.word.num_embeddings, UNK)
        with torch.autocast(words.device.type, enabled=False):  # rounding would move the ends
            outputs, h = self.gru(self.word(known), h)
            return self.verdict(outputs)[..., 0], h

    @torch.no_grad()
    def step(self, words: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        """Read one word [B, K] of each caption. Returns whether a new goal is due [B, K, 1], and the next state."""
        logits, next_h = self(words.reshape(-1, 1), h.reshape(1, -1, CRITIC_WIDTH).contiguous())
        is_due = (logits.view_as(words) > 0) | (words == SOS)
        return is_due[..., None], next_h.view_as(h)


class Baseline(nn.Linear):
    """A regression from a hidden state to a correction of the expected return. Only reinforcement uses it."""

    def __init__(self, width: int) -> None:
        super().__init__(width, 1)
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)


class ManagerState(NamedTuple):
    """The manager's part of the decoder's state. It follows the worker's h and c."""

    h: Tensor
    c: Tensor
    goal: Tensor
    is_new_goal: Tensor  # whether the goal was set at this step
    critic_h: Tensor

    @classmethod
    def within(cls, state: State) -> Self:
        """Return the manager's part of a whole decoder state."""
        return cls(*state[2:])


class ManagerMemory(NamedTuple):
    attend: Reader
    step: Callable[[ManagerState, Tensor, Tensor], ManagerState]  # also takes the last words, and the worker's h


class Manager(nn.Module):
    """Sets a new goal whenever the critic says that a phrase has ended."""

    def __init__(self, sizes: Sizes, goal_size: int) -> None:
        super().__init__()
        width = sizes.width
        self.encoder = LSTM(width, width)
        self.attention = AdditiveAttention(width)
        self.lstm = LSTM(width, width, context_width=2 * width)
        self.goal = Linear(width, goal_size, bias=False)
        self.baseline = Baseline(width)
        self.critic = Critic(sizes.words)

    @property
    def is_frozen(self) -> bool:
        return not self.goal.weight.requires_grad

    def encode(self, video: Masked, aspects: Masked, noise: float) -> tuple[ManagerMemory, ManagerState]:
        """Return the manager's memory for one pass, and its first state. `noise` is the deviation added to goals."""
        frames, frame_mask = video
        encoded, summary, _ = self.encoder.read(frames, frame_mask)
        attend = self.attention.over(*_concatenate((frames + encoded, frame_mask), aspects))
        lstm = self.lstm.stepper()
        to_goal = StepLinear(self.goal.weight)
        overview = self.lstm.project(summary + masked_mean(*aspects))

        def step(state: ManagerState, words: Tensor, worker_h: Tensor) -> ManagerState:
            is_due, critic_h = self.critic.step(words, state.critic_h)
            context, _ = attend(state.h)
            h, c = lstm(overview, torch.cat([context, worker_h], -1), state.h, state.c)
            goal = to_goal(h).float()
            if noise:
                goal = goal + noise * torch.randn_like(goal)
            return ManagerState(
                h=h.where(is_due, state.h),
                c=c.where(is_due, state.c),
                goal=goal.where(is_due, state.goal),
                is_new_goal=is_due,
                critic_h=critic_h,
            )

        def zeros(width: int) -> Tensor:
            return summary.new_zeros(len(summary), 1, width)

        first = ManagerState(
            h=summary,
            c=zeros(self.lstm.width),
            goal=zeros(self.goal.out_features),
            is_new_goal=zeros(1).bool(),
            critic_h=zeros(CRITIC_WIDTH),
        )
        return ManagerMemory(attend, step), first


class Memory(NamedTuple):
    frame_count: int  # attention covers this many frames, and then the aspects
    attend: Reader
    lstm: LSTMStep
    manager: ManagerMemory | None = None


class Hierarchical(CaptionModel, static=True):
    """The worker, an attentive LSTM, with its manager. `goal_noise`, `worker_turns` and `reinforce` steer training."""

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
        self.goal_noise = goal_noise
        self.worker_turns = worker_turns  # epochs for each of the manager's, whose goals change a caption far less
        self.reinforce = reinforce

        width = sizes.width
        self.inputs = FramesAndAspects(sizes)
        self.forwards = LSTM(width, width // 2)
        self.backwards = LSTM(width, width - width // 2)
        self.start = Linear(2 * width, width)
        self.attention = AdditiveAttention(width)
        self.word = WordEmbedding(sizes)
        self.lstm = LSTM(width, width, context_width=width + goal_size if manager else width)
        self.out = word_head(sizes)
        self.baseline = Baseline(width)
        self.manager = Manager(sizes, goal_size) if manager else None

    def encode(self, batch: Batch, noise: float = 0.0) -> tuple[Memory, State]:
        (frames, mask), aspects = self.inputs(batch)
        forwards, _, _ = self.forwards.read(frames, mask)
        backwards, _, _ = self.backwards.read(frames.flip(1), mask.flip(1))
        video = (frames + torch.cat([forwards, backwards.flip(1)], -1), mask)
        c = self.start(torch.cat([masked_mean(*video), masked_mean(*aspects)], -1)).float()
        memory = Memory(mask.size(1), self.attention.over(*_concatenate(video, aspects)), self.lstm.stepper())
        if not self.manager:
            return memory, (c.tanh(), c)
        manager_memory, manager_state = self.manager.encode(video, aspects, noise)
        return memory._replace(manager=manager_memory), (c.tanh(), c, *manager_state)

    def embed(self, words: Tensor) -> Tensor:
        return words  # the critic reads the ids

    def step(self, memory: Memory, state: State, embedded: Tensor) -> tuple[Tensor, State]:
        return self._step(memory, state, embedded, self.lstm.project(self.word(embedded)))

    def unroll(self, memory: Memory, state: State, words: Tensor) -> Tensor:
        all_projected = self.lstm.project(self.word(words))
        outputs = []
        for word, projected in zip(words.split(1, 1), all_projected.split(1, 1), strict=True):
            output, state = self._step(memory, state, word, projected)
            outputs.append(output)
        return torch.cat(outputs, 1)

    def _step(self, memory: Memory, state: State, words: Tensor, projected: Tensor) -> tuple[Tensor, State]:
        h, c = state[:2]
        context, _ = memory.attend(h)
        manager_state: State = ()
        if self.manager and memory.manager:
            # While the manager is frozen, a goal is a given: no gradient flows through it into the worker.
            with torch.set_grad_enabled(torch.is_grad_enabled() and not self.manager.is_frozen):
                manager_state = memory.manager.step(ManagerState.within(state), words, h)
            context = torch.cat([context, manager_state.goal], -1)
        h, c = memory.lstm(projected, context, h, c)
        return h, (h, c, *manager_state)

    def predict(self, memory: Memory, outputs: Tensor) -> Tensor:
        return self.out(outputs)

    def restrain(self, memory: Memory, words: Tensor, scores: Tensor) -> None:
        super().restrain(memory, words, scores)
        block_repeats(words, scores)  # reinforcement learns to fill a reference's length with them

    def focus(self, memory: Memory, before: State, after: State) -> Focus:
        frames = memory.frame_count
        _, weights = memory.attend(before[0])
        focus = Focus(frames=weights[..., :frames, None], aspects=weights[..., frames:])
        if not memory.manager:
            return focus
        _, goal_weights = memory.manager.attend(ManagerState.within(before).h)
        return focus._replace(new_goal=ManagerState.within(after).is_new_goal, goal_frames=goal_weights[..., :frames])


def _concatenate(first: Masked, second: Masked) -> Masked:
    return torch.cat([first[0], second[0]], 1), torch.cat([first[1], second[1]], 1)
