"""A training job, and the `ModelTrainer` interface through which a model family runs one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from poet.catalog.items import Item, read_items
from poet.errors import PoetError
from poet.evaluation.records import ModelKind
from poet.features.store import FeatureStore
from poet.models.config import TOKENIZER_FILE, ModelConfig
from poet.models.registry import ModelSpec
from poet.settings import Model, Train
from poet.text.tokenizer import Tokenizer
from poet.training.checkpoint import CheckpointStore
from poet.training.events import Listener
from poet.utils.storage import StagedPath


@dataclass(frozen=True)
class TrainingJob:
    """One cell to train, described so that any process can run it."""

    spec: ModelSpec
    tokenizer: Tokenizer
    items: StagedPath
    features: StagedPath
    settings: Train
    model_settings: Model
    seed: int = 0
    self_critical: bool = False
    start_from: StagedPath | None = None  # the folder of a trained model, which may be of any family
    media_folder: Path = Path()  # where the items' files lie, on the machine that has the workspace

    def make_trainer(self) -> "ModelTrainer":
        """Return the trainer of the model's family. The entry's options go to it, unless a network takes them."""
        options = {} if self.spec.network_class() else self.spec.options
        return self.spec.family().trainer_class()(self, **options)

    def run(self, device: torch.device, checkpoints: CheckpointStore, listener: Listener) -> "TrainingResult":
        return self.make_trainer().fit(device, checkpoints, listener)


@dataclass(frozen=True)
class TrainingResult:
    """What training yields. It may come from a worker, so it must hold only tensors and plain values."""

    best_weights: Any  # a state dict, or whatever else the trainer's `save` needs
    history: list[dict[str, float]] = field(default_factory=list)  # each epoch's metrics, with its "seconds"
    best_epoch: int = 0
    selected_on: str = "nothing"  # the metric that chose that epoch
    parameters: int = 0
    details: dict[str, Any] = field(default_factory=dict)  # for model.json, where the captioner finds them


class ModelTrainer(ABC):
    """Trains and saves the models of one family. A subclass takes the job, and then its settings as keywords."""

    learns = False  # whether `fit` reports validated epochs, so that `poet tune` can compare its settings
    is_distributed = False  # whether several workers can share `fit`; if not, the stage runs it by itself
    kind: ModelKind = "writer"  # a writer is champion only if it clearly beats the look-ups

    def __init__(self, job: TrainingJob) -> None:
        self.job = job

    @cached_property
    def store(self) -> FeatureStore:
        return FeatureStore(self.job.features.unpack())

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer that is saved with the model."""
        return self.job.tokenizer

    def items(self, split: str) -> Iterator[Item]:
        """Yield the items of "train" or "val" that have features."""
        return self.store.usable(read_items(self.job.items.unpack(), split))

    def uses_start_model(self) -> bool:
        """Whether `fit` starts from the weights in `job.start_from`. If not, the stage tells the user."""
        return False

    def check(self) -> list[str]:
        """Raise PoetError if the job cannot run. Returns remarks for the user to read before it does."""
        if self.job.self_critical:
            raise PoetError(f"models.{self.job.spec.name}.self_critical: this model has nothing to train")
        return []

    @abstractmethod
    def fit(self, device: torch.device, checkpoints: CheckpointStore, listener: Listener) -> TrainingResult:
        """Train the model. `checkpoints.folder` outlives an interruption, and events reach the terminal and MLflow."""

    @abstractmethod
    def save(self, result: TrainingResult, folder: Path) -> None:
        """Write the family's own files. The stage adds model.json, the tokenizer and all that models share."""

    def complete_folder(
        self, result: TrainingResult, folder: Path, dataset: str, synthetic: bool, learned_from_drafts: bool = False
    ) -> None:
        """Write the tokenizer, the family's files and model.json, which makes the folder a model and so comes last."""
        self.tokenizer.save(folder / TOKENIZER_FILE)
        self.save(result, folder)
        config = ModelConfig(
            self.job.spec, dataset, synthetic, details=result.details, learned_from_drafts=learned_from_drafts
        )
        config.save(folder)
