"""The trainer of the families that learn nothing, and only keep the shop's examples."""

from pathlib import Path

import torch

from poet.evaluation.records import ModelKind
from poet.models.examples import ExampleIndex
from poet.training.checkpoint import CheckpointStore
from poet.training.events import Listener
from poet.training.job import ModelTrainer, TrainingResult


class ExampleTrainer(ModelTrainer):
    """Indexes the training items, for the adapted look-up."""

    kind: ModelKind = "adapted look-up"

    def fit(self, device: torch.device, checkpoints: CheckpointStore, listener: Listener) -> TrainingResult:
        return TrainingResult(ExampleIndex.fit(self.items("train"), self.store, self.tokenizer.language))

    def save(self, result: TrainingResult, folder: Path) -> None:
        result.best_weights.save(folder)
