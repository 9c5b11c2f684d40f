"""The `CaptionModel` interface: an encoder and a decoder step. Training and search are written once over it."""

import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from poet.features.store import Features
from poet.models.kernels.word_loss import word_loss
from poet.models.restraints import block_repeats, discourage_repeated_words

# The scaler is fitted on at most this many items, and this many frames of each.
ITEMS_SAMPLED = 2000
FRAMES_SAMPLED = 4
# As a share of the mean deviation: a dimension that hardly varies in training must not explode when it does later.
MIN_DEVIATION = 0.1
# Each shape needs a CUDA graph of its own, so lengths are rounded up to multiples of these.
ASPECT_BUCKET = 4
WORD_BUCKET = 8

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
    """An exclusive lower bound on a setting, for `Annotated`.

    Pydantic reads it, but it does not import pydantic, so a model that uses it runs where there is only torch.
    """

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
    aspect_word_forms: Tensor  # [B, C, 8], the ids that say each word: 真丝 is also said by 真丝面料

    def bucketed(self, frames: int) -> "Batch":
        """Return the batch padded to this many frames and to round numbers of aspects, so that few shapes occur."""
        multiples = (frames, frames, frames, ASPECT_BUCKET, *[WORD_BUCKET] * 4)
        return Batch(*(pad_to_multiple(x, multiple) for x, multiple in zip(self, multiples, strict=True)))


def pad_to_multiple(x: Tensor, multiple: int) -> Tensor:
    """Return x [B, N, ...] with N rounded up, by zeros: PAD among ids, and false in a mask."""
    missing = -x.size(1) % multiple
    return F.pad(x, (*[0, 0] * (x.dim() - 2), 0, missing)) if missing else x


class Focus(NamedTuple):
    """What one decoder step attended to, as far as a model can tell."""

    frames: Tensor | None = None  # [B, K, F, nodes]: a frame's parts, if it reads any, then the frame itself
    aspects: Tensor | None = None  # [B, K, A]
    new_goal: Tensor | None = None  # [B, K, 1]
    goal_frames: Tensor | None = None  # [B, K, F]


class Filtered(NamedTuple):
    """One layer's score for each aspect [B, A], and which aspects it kept."""

    scores: Tensor
    kept: Tensor


class Scaler(nn.Module):
    """Standardises features. A backbone's vectors share a large mean that hides what tells products apart."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, features: Callable[[int], Features], count: int) -> None:
        """Estimate the mean and the scale from `count` items, whose features are looked up by index."""
        items = map(features, range(0, count, math.ceil(count / ITEMS_SAMPLED)))
        frames = [rows[:: math.ceil(len(rows) / FRAMES_SAMPLED)] for rows in items if len(rows)]
        if not frames:  # a data set without media
            return
        sample = np.concatenate(frames, dtype=np.float32)
        deviation = sample.std(0)
        floor = MIN_DEVIATION * deviation.mean() or 1
        self.mean.copy_(torch.from_numpy(sample.mean(0)))
        self.scale.copy_(torch.from_numpy(1 / np.maximum(deviation, floor)))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean).mul_(self.scale)


class CaptionModel(nn.Module):
    """A network that writes captions. A subclass implements `encode`, `embed`, `step` and `predict`.

    Its constructor takes `Sizes`, then the model's own settings as keywords.

    The decoder follows K captions for each of B items: state tensors are [B, K, ...].
    `memory` is whatever the steps need that does not change from word to word.

    `class Mine(CaptionModel, static=True)` promises that the operations depend on the inputs' shapes alone, and that
    no tensor's value is read in Python. A GPU can then replay them as CUDA graphs. A subclass must promise it anew.
    """

    copies = False  # whether it can write aspect words that the vocabulary lacks
    reads_aspect_words = False  # whether it reads `Batch.aspect_words` in place of `Batch.aspects`
    temperature = 1.0  # divides the logits in search
    avoids_repeats = False  # set from `search.avoid_repeats`
    learns = True  # if not, it is shown the training split once, through `memorise`
    examples_kept = 0  # a model that learns is shown up to this many through `memorise`, after its training
    _is_static = False

    def __init_subclass__(cls, static: bool = False) -> None:
        super().__init_subclass__()
        cls._is_static = static

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.scaler = Scaler(sizes.frame_dim + sizes.parts * sizes.part_dim)

    @property
    def device(self) -> torch.device:
        return self.scaler.mean.device

    @property
    def uses_cuda_graphs(self) -> bool:
        is_wanted = os.environ.get("POET_CUDA_GRAPHS") == "1"  # off by default, as no GPU has run them
        return is_wanted and self._is_static and self.device.type == "cuda"

    @property
    def search_score_scale(self) -> float:
        """How many times further apart search's scores lie than the trained log-probabilities."""
        return 1 / self.temperature

    def fixed_tensors(self) -> list[Tensor]:
        """Return the tensors that search reads besides its batch. A CUDA graph holds their addresses."""
        return list(self.parameters())

    def encode(self, batch: Batch) -> tuple[Any, State]:
        """Return the memory, and the first state with K = 1."""
        raise NotImplementedError

    def embed(self, words: Tensor) -> Tensor:
        """Return whatever depends on a word alone, as [B, K, ...]. Teacher forcing embeds all words at once."""
        raise NotImplementedError

    def step(self, memory: Any, state: State, embedded: Tensor) -> tuple[Tensor, State]:
        """Read one word of each caption. Returns outputs [B, K, ...] and the next state."""
        raise NotImplementedError

    def predict(self, memory: Any, outputs: Tensor) -> Tensor:
        """Return the logits of the next word for outputs [B, any, ...]."""
        raise NotImplementedError

    def memorise(self, examples: Iterable[tuple[Batch, Tensor]]) -> None:
        """Store batches of the training split and their captions. See `learns` and `examples_kept`."""
        raise NotImplementedError

    def recall(self, batch: Batch, count: int) -> Tensor | None:
        """Return the captions [B, count, T] of the most similar items, best first, if the model looks captions up."""
        return None

    def restrain(self, memory: Any, words: Tensor, scores: Tensor) -> None:
        """Adjust, in place, some log-probabilities [B, K, V] that follow words [B, K, T]. Only search calls this."""
        if self.avoids_repeats:
            block_repeats(words, scores)
            discourage_repeated_words(words, scores)

    def focus(self, memory: Any, before: State, after: State) -> Focus:
        """Return what the step between these states attended to, for `poet explain`."""
        return Focus()

    def filtered(self, batch: Batch) -> list[Filtered]:
        """Return how each layer filtered the aspects, if the model does that, for `poet explain`."""
        return []

    def unroll(self, memory: Any, state: State, words: Tensor) -> Tensor:
        """Return the outputs [B, T, ...] after each of words [B, T], by teacher forcing."""
        outputs = []
        for embedded in self.embed(words).split(1, dim=1):
            output, state = self.step(memory, state, embedded)
            outputs.append(output)
        return torch.cat(outputs, 1)

    def forward(self, batch: Batch, words: Tensor) -> Tensor:
        """Return logits [B, T, V] for input words that start with SOS."""
        memory, state = self.encode(batch)
        return self.predict(memory, self.unroll(memory, state, words))

    def loss(self, batch: Batch, captions: Tensor, smoothing: float = 0.0) -> Tensor:
        """Return the cross-entropy of captions from SOS to EOS, summed over words so that workers' shards add up."""
        return word_loss(self(batch, captions[:, :-1]), captions[:, 1:], smoothing, self.sizes.words)  # eq. 18
