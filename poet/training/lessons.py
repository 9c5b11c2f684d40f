"""A split's batches as phases take them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from poet.models.interface import CaptionModel
from poet.models.phases import Lesson
from poet.models.writing import BATCH_SIZE
from poet.training.examples import Examples, in_batches
from poet.training.reward import Reward


@dataclass
class Lessons:
    examples: Examples
    model: CaptionModel
    training: "Lessons | None" = None  # for a held-out split: where n-grams get their rarity

    @cached_property
    def reward(self) -> Reward:
        return Reward(self.examples, self.training.reward if self.training else None)

    def of(self, indices: Sequence[int]) -> Lesson:
        examples = self.examples
        return Lesson(
            *examples.batch(indices, self.model),
            examples.codec.max_words,
            lambda words: self.reward.gains(examples.owners[indices].tolist(), words),
            lambda: examples.phrase_ends(indices).to(self.model.device),
        )

    def in_order(self, indices: Sequence[int]) -> Iterator[Lesson]:
        return map(self.of, in_batches(indices, BATCH_SIZE))
