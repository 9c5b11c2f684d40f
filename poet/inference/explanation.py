"""What a caption rests on, as far as its model can tell."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from poet.vision.video import Picture

Weights = NDArray[np.float32]


@dataclass(frozen=True)
class Word:
    """One word of a caption, with its attention weights. A model that does not attend to something has None."""

    text: str
    frames: Weights | None  # [F]
    nodes: Weights | None  # over a frame's parts, and then the frame itself
    aspects: Weights | None


@dataclass
class Goal:
    """The phrase that a hierarchical model wrote for one goal. Any other model's caption is a single goal."""

    frames: Weights | None = None
    words: list[Word] = field(default_factory=list)
    text: str = ""


@dataclass(frozen=True)
class Explanation:
    caption: str
    note: str
    pictures: list[Picture]
    unused_aspects: list[str]
    aspects: list[str] = field(default_factory=list)  # those that the model read
    part_maps: list[Weights] = field(default_factory=list)  # [parts, rows, columns] for each picture
    filters: list[list[tuple[float, bool]]] = field(default_factory=list)  # by layer and aspect: score, and if kept
    goals_by_candidate: list[list[Goal]] = field(default_factory=list)

    @property
    def goals(self) -> list[Goal]:
        """The best caption's goals."""
        return self.goals_by_candidate[0] if self.goals_by_candidate else []
