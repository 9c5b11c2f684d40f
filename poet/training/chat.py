"""The trainer of a model on a chat server, which only keeps the shop's products as examples. It sends nothing."""

from dataclasses import replace
from typing import Any

import torch

from poet.evaluation.records import ModelKind
from poet.models.chat import ChatSettings
from poet.training.checkpoint import CheckpointStore
from poet.training.events import Listener
from poet.training.examples import ExampleTrainer
from poet.training.job import TrainingJob, TrainingResult


class ChatTrainer(ExampleTrainer):
    kind: ModelKind = "writer"

    def __init__(self, job: TrainingJob, **settings: Any) -> None:
        super().__init__(job)
        self.settings = ChatSettings.checked(settings, f"models.{job.spec.name}")

    def fit(self, device: torch.device, checkpoints: CheckpointStore, listener: Listener) -> TrainingResult:
        return replace(super().fit(device, checkpoints, listener), details={"chat": self.settings.model_dump()})
