"""The `CaptionModel` interface: an encoder and a decoder step. Training and search are written once over it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from poet.features.store import Features
from poet.models.kernels.word_loss import word_loss

# Standardises features. A backbone's vectors share a large mean that hides what tells products apart.

ITEMS_SAMPLED, FRAMES_SAMPLED = 2000, 4


class Scaler(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, features: Callable[[int], Features], count: int) -> None:
        items = map(features, range(0, count, math.ceil(count / ITEMS_SAMPLED)))
        sample = np.concatenate([rows[:: math.ceil(len(rows) / FRAMES_SAMPLED)] for rows in items], dtype=np.float32)
        spread = sample.std(0)
        self.mean.copy_(torch.from_numpy(sample.mean(0)))
        # A dimension that hardly varies in training must not explode when it does later.
        self.scale.copy_(torch.from_numpy(1 / np.maximum(spread, 0.1 * spread.mean() or 1)))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean).mul_(self.scale)


# What a model is: an encoder and a decoder step. Training and search are written once over this.

if TYPE_CHECKING:
    from poet.settings import Train
    from poet.training.objectives import Objective

State = tuple[Tensor, ...]


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """What the data decides about a model's shape, and the settings that all models share."""

    frames: int
    frame_dim: int
    parts: int
    part_dim: int
    words: int
    aspects: int
    aspect_keys: int
    width: int
    dropout: float = 0.0


@dataclass(frozen=True)
class Above:
    """A bound on a setting, as pydantic reads it. Its own would keep Poet from running where there is only torch."""

    bound: int

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return handler(source) | {"gt": self.bound}


class Batch(NamedTuple):
    """Padded, standardised inputs. Every item has a frame; one without aspects holds only PAD."""

    frames: Tensor  # [B, F, frame_dim]
    parts: Tensor  # [B, F, parts, part_dim]
    frame_mask: Tensor  # [B, F], true for an item's first frames
    aspects: Tensor  # [B, A], one id for each known aspect
    aspect_words: Tensor  # [B, C], the words of all aspect values; ids past the vocabulary can be copied
    aspect_word_keys: Tensor  # [B, C], the id of the key that each of those words stands under
    aspect_word_aspects: Tensor  # [B, C], the id of the aspect that each is part of; PAD for an unknown one
    aspect_word_forms: Tensor  # [B, C, FORMS], the ids that count as saying each, in Chinese those of longer words too


class Focus(NamedTuple):
    """What one decoder step attended to, as far as a model can tell."""

    frames: Tensor | None = None  # [B, K, F, nodes]: a frame's parts, if it reads any, then the frame itself
    aspects: Tensor | None = None  # [B, K, A]
    new_goal: Tensor | None = None  # [B, K, 1]
    goal_frames: Tensor | None = None  # [B, K, F]


class Filtered(NamedTuple):
    """One layer's verdict on the aspects [B, A]."""

    scores: Tensor
    kept: Tensor


class CaptionModel(nn.Module):
    """Subclasses take `Sizes`, then their own settings as keywords.

    The decoder follows K captions for each of B items: state tensors are [B, K, ...].
    `memory` is whatever the steps need that does not change from word to word.
    """

    copies = False  # whether it can write aspect words that the vocabulary lacks
    reads_aspect_words = False  # in place of `Batch.aspects`
    temperature = 1.0  # divides the logits in search
    learns = True  # if not, it is shown the training split once, through `memorise`

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.scaler = Scaler(sizes.frame_dim + sizes.parts * sizes.part_dim)

    @property
    def device(self) -> torch.device:
        return self.scaler.mean.device

    def encode(self, batch: Batch) -> tuple[Any, State]:
        """The memory, and the first state with K = 1."""
        raise NotImplementedError

    def embed(self, words: Tensor) -> Tensor:
        """Whatever depends on a word alone, [B, K, ...]. Teacher forcing does all words at once."""
        raise NotImplementedError

    def step(self, memory: Any, state: State, embedded: Tensor) -> tuple[Tensor, State]:
        """Read one word of each caption. Gives outputs [B, K, ...] and the next state."""
        raise NotImplementedError

    def predict(self, memory: Any, outputs: Tensor) -> Tensor:
        """Logits of the next word for outputs [B, any, ...]."""
        raise NotImplementedError

    def memorise(self, examples: Iterable[tuple[Batch, Tensor]]) -> None:
        """Only for a model that does not learn."""
        raise NotImplementedError

    def recall(self, batch: Batch, count: int) -> Tensor | None:
        """For a model that looks captions up: those [B, count, T] of the items most alike, the best first."""
        return None

    def pretraining(self) -> "list[Objective]":
        """What must be learned before cross-entropy, and then stays frozen."""
        return []

    def reinforcement(self, settings: "Train") -> "list[Objective]":
        """The model's own phases after cross-entropy, which take turns."""
        return []

    def restrain(self, memory: Any, words: Tensor, scores: Tensor) -> None:
        """In search only: lower some of the log-probabilities [B, K, V] that follow words [B, K, T]."""

    def focus(self, memory: Any, before: State, after: State) -> Focus:
        """For `poet explain`: what the step between these states looked at."""
        return Focus()

    def filtered(self, batch: Batch) -> list[Filtered]:
        """For `poet explain`, if the model filters its aspects."""
        return []

    def unroll(self, memory: Any, state: State, words: Tensor) -> Tensor:
        """Teacher forcing: the outputs [B, T, ...] after each of words [B, T]."""
        outputs = []
        for embedded in self.embed(words).split(1, dim=1):
            output, state = self.step(memory, state, embedded)
            outputs.append(output)
        return torch.cat(outputs, 1)

    def forward(self, batch: Batch, words: Tensor) -> Tensor:
        """Logits [B, T, V] for input words that start with SOS."""
        memory, state = self.encode(batch)
        return self.predict(memory, self.unroll(memory, state, words))

    def loss(self, batch: Batch, captions: Tensor, smoothing: float = 0.0) -> Tensor:
        """Eq. 18 for captions between SOS and EOS. A sum over words, so that workers' shares add up."""
        return word_loss(self(batch, captions[:, :-1]), captions[:, 1:], smoothing, self.sizes.words)
