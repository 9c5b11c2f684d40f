"""The trainer of Poet, poet-plus, the baselines and every other `CaptionModel`."""

from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import torch
from safetensors.torch import save_file

from poet.models.config import WEIGHTS_FILE
from poet.models.interface import CaptionModel, Sizes
from poet.text.tokenizer import Tokenizer
from poet.training.checkpoint import Checkpoint, CheckpointStore
from poet.training.data import BatchLoader, CaptionDataset
from poet.training.distributed import ProcessGroup
from poet.training.events import Listener, Started
from poet.training.job import ModelTrainer, TrainingJob, TrainingResult
from poet.training.loop import TrainingLoop, TrainingStage, plan_stages
from poet.training.validation import Validator, selection_metric
from poet.utils.devices import describe_device


class CaptionModelTrainer(ModelTrainer):
    """Trains by cross-entropy and then by any reinforcement, or shows a look-up its examples."""

    def __init__(self, job: TrainingJob) -> None:
        super().__init__(job)
        self.learns: bool = job.spec.network_class().learns
        self.is_distributed = self.learns

    @cached_property
    def tokenizer(self) -> Tokenizer:
        if self.learns:
            return self.job.tokenizer
        descriptions = [text for item in self.items("train") for text in item.descriptions]
        aspects = [item.aspects for item in self.items("train")]
        return self.job.tokenizer.with_every_word(descriptions, aspects)

    @cached_property
    def sizes(self) -> Sizes:
        return Sizes(
            frames=max(len(self.store[item.id]) for item in self.items("train")),
            **asdict(self.store.layout),
            words=len(self.tokenizer.words),
            aspects=len(self.tokenizer.aspects),
            aspect_keys=len(self.tokenizer.aspect_keys),
            width=self.job.model_settings.width,
            dropout=self.job.model_settings.dropout,
        )

    def build_model(self) -> CaptionModel:
        return self.job.spec.build(self.sizes)

    def plan_stages(self, model: CaptionModel) -> list[TrainingStage]:
        return plan_stages(model, self.job.settings, self.job.self_critical)

    def check(self) -> list[str]:
        if not self.learns:
            return super().check()
        stages = self.plan_stages(self.build_model())  # which refuses sizes that the network cannot take
        val_items = sum(1 for _ in self.items("val"))
        selected_on = selection_metric(val_items, stages[-1].is_rewarded)
        if selected_on == "val/CIDEr":
            return []
        return [
            f"{val_items} validation items are too few for CIDEr, so selection is on {selected_on.removeprefix('val/')}"
        ]

    def fit(self, device: torch.device, checkpoints: CheckpointStore, listener: Listener) -> TrainingResult:
        job = self.job
        torch.manual_seed(job.seed)  # every worker starts from the same weights
        model = self.build_model().to(device)
        train = CaptionDataset(self.items("train"), self.store, self.tokenizer, model.copies)
        model.scaler.fit(train.features, train.items)
        train_loader = BatchLoader(train, model)

        if not self.learns:
            model.memorise((step.batch, step.captions) for step in train_loader.in_order(range(len(train))))
            weights = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
            return self._result(model, Checkpoint(best_weights=weights), selected_on="nothing")

        group = ProcessGroup()
        listener(Started(describe_device(device), group.size))
        stages = self.plan_stages(model)
        val = CaptionDataset(self.items("val"), self.store, self.tokenizer, model.copies)
        selected_on = selection_metric(val.items, stages[-1].is_rewarded)
        validator = Validator(BatchLoader(val, model, train_loader), selected_on, job.settings.precision, group)
        loop = TrainingLoop(train_loader, validator, job.settings, job.seed, checkpoints, listener, group)
        return self._result(model, loop.fit(stages), selected_on)

    def _result(self, model: CaptionModel, state: Checkpoint, selected_on: str) -> TrainingResult:
        return TrainingResult(
            best_weights=state.best_weights,
            history=state.history,
            best_epoch=state.best_epoch,
            selected_on=selected_on,
            parameters=sum(parameter.numel() for parameter in model.parameters()),
            details={"sizes": asdict(self.sizes), "temperature": state.temperature},
        )

    def save(self, result: TrainingResult, folder: Path) -> None:
        save_file({name: tensor.contiguous() for name, tensor in result.best_weights.items()}, folder / WEIGHTS_FILE)
