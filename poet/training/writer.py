"""The trainer of poet-writer: a language model that reads aspects, detected details and similar descriptions."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field

from poet.catalog.items import Item
from poet.details.detector import Detector
from poet.details.fitting import fit_detector
from poet.models.adaptation import Slots
from poet.models.examples import ExampleIndex
from poet.models.language_model import LanguageModel
from poet.models.prompts import seen_details, writer_prompt
from poet.models.registry import DEFAULT_WRITERS
from poet.settings import Count
from poet.training.fine_tuning import FineTuner, Pair
from poet.training.job import TrainingJob, TrainingResult
from poet.utils.files import digest

FOLDS = 4
MIN_ITEMS_FOR_DETAILS = 20
EXTRA_NEIGHBOURS = 30  # among which to find some with another description than the product's own


class WriterTrainer(FineTuner):
    """A training prompt must be no better informed than a new product's, or the model would learn only to copy.

    So a product's examples leave out its own description, and its details come from a detector that never saw it.
    """

    is_distributed = True

    def __init__(
        self,
        job: TrainingJob,
        pretrained: str = "auto",
        revision: str = "main",
        rank: Count = 16,
        examples: Annotated[int, Field(ge=0, le=8)] = 1,
    ) -> None:
        self.language = job.tokenizer.language
        name = DEFAULT_WRITERS[self.language].name if pretrained == "auto" else pretrained
        super().__init__(job, name, revision, rank)
        self.example_count = examples

    @cached_property
    def index(self) -> ExampleIndex:
        return ExampleIndex.fit(self.items("train"), self.store, self.language)

    def load_model(self, folder: Path, device: torch.device, dtype: torch.dtype) -> LanguageModel:
        return LanguageModel(folder, device, dtype)

    def pairs(self, split: str) -> list[Pair]:
        slots = Slots(self.index.examples)
        pairs = []
        for item in self.items(split):
            features = self.store[item.id]
            neighbours = self.index.nearest(features, item.aspects, self.example_count + EXTRA_NEIGHBOURS)
            others = [example for example in neighbours if example.text not in item.descriptions]
            examples = [slots.adapt(example, item.aspects).text for example in others[: self.example_count]]
            details = seen_details(self._detectors[_fold_of(item)], features, item.aspects)
            prompt = writer_prompt(item.aspects, details, examples, self.language)
            pairs += [Pair(prompt, text, len(prompt)) for text in item.descriptions]
        return pairs

    def save(self, result: TrainingResult, folder: Path) -> None:
        super().save(result, folder)
        self.index.save(folder)

    @cached_property
    def _detectors(self) -> list[Detector | None]:
        """For each fold of the items, a detector that was trained on the others."""
        shown = [item for item in self.items("train") if self.store[item.id].size]
        return [self._fit_detector([item for item in shown if _fold_of(item) != fold]) for fold in range(FOLDS)]

    def _fit_detector(self, items: Sequence[Item]) -> Detector | None:
        if len(items) < MIN_ITEMS_FOR_DETAILS:
            return None
        return fit_detector(items, self.store, self.language, embed_phrases=lambda _: None)


def _fold_of(item: Item) -> int:
    return int(digest(item.descriptions), 16) % FOLDS
