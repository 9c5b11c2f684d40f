"""The trainer of a model on a chat server, which only keeps the shop's products as examples. It sends nothing."""

from pathlib import Path
from typing import Any

import torch

from poet.models.chat import ChatSettings
from poet.models.examples import ExampleIndex
from poet.training.checkpoint import CheckpointStore
from poet.training.events import Listener
from poet.training.job import ModelTrainer, TrainingJob, TrainingResult


class ChatTrainer(ModelTrainer):
    def __init__(self, job: TrainingJob, **settings: Any) -> None:
        super().__init__(job)
        self.settings = ChatSettings.checked(settings, f"models.{job.spec.name}")

    def fit(self, device: torch.device, checkpoints: CheckpointStore, listener: Listener) -> TrainingResult:
        examples = ExampleIndex.fit(self.items("train"), self.store, self.tokenizer.language)
        return TrainingResult(examples, details={"chat": self.settings.model_dump()})

    def save(self, result: TrainingResult, folder: Path) -> None:
        result.best_weights.save(folder)
