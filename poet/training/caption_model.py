"""The trainer of Poet, poet-plus, the baselines and every other `CaptionModel`."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from poet.models.config import WEIGHTS_FILE
from poet.models.interface import CaptionModel, Sizes
from poet.settings import Search
from poet.text.tokenizer import Tokenizer
from poet.training.checkpoint import Checkpoint, CheckpointStore
from poet.training.data import BatchLoader, CaptionDataset
from poet.training.distributed import ProcessGroup
from poet.training.events import Listener, Started
from poet.training.job import ModelTrainer, TrainingJob, TrainingResult
from poet.training.loop import TrainingLoop, TrainingStage
from poet.training.objectives import cross_entropy, self_critical
from poet.training.transfer import Transfer
from poet.training.validation import Validator, selection_metric
from poet.utils.devices import describe_device


class CaptionModelTrainer(ModelTrainer):
    """Trains by cross-entropy and then, if asked, self-critically. A model that does not learn memorises the split.

    A family with other objectives overrides `plan_stages`.
    """

    def __init__(self, job: TrainingJob) -> None:
        super().__init__(job)
        self.learns = job.spec.learns()
        self.is_distributed = self.learns
        self.kind = "writer" if self.learns else "look-up"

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
            frames=max(len(self.store[item.id]) for item in self.items("train")) or 1,  # the blank frame
            **asdict(self.store.layout),
            words=len(self.tokenizer.words),
            aspects=len(self.tokenizer.aspects),
            aspect_keys=len(self.tokenizer.aspect_keys),
            width=self.job.model_settings.width,
            dropout=self.job.model_settings.dropout,
        )

    @cached_property
    def transfer(self) -> Transfer | None:
        """The weights to start from, if the job names a model that has this network."""
        if not (self.job.start_from and self.learns):
            return None
        transfer = Transfer(self.job.start_from.unpack(), self.job.spec.build, self.sizes, self.tokenizer)
        return transfer if transfer.fits() else None

    def uses_start_model(self) -> bool:
        return self.transfer is not None

    def build_model(self) -> CaptionModel:
        """Return a new, untrained model on the CPU."""
        return self.job.spec.build(self.sizes)

    def plan_stages(self, model: CaptionModel) -> list[TrainingStage]:
        """Return the stages of training, in order."""
        parameters = list(model.parameters())
        stages = [self.cross_entropy_stage(model, parameters)]
        if self.job.self_critical:
            stages.append(self.self_critical_stage(model, parameters))
        return stages

    def cross_entropy_stage(self, model: CaptionModel, parameters: list[nn.Parameter]) -> TrainingStage:
        settings = self.job.settings
        return TrainingStage([cross_entropy(model, parameters, settings.label_smoothing)], settings.epochs, settings.lr)

    def self_critical_stage(self, model: CaptionModel, parameters: list[nn.Parameter]) -> TrainingStage:
        settings = self.job.settings
        return TrainingStage([self_critical(model, parameters, settings)], settings.rl_epochs, settings.rl_lr)

    def check(self) -> list[str]:
        if not self.learns:
            return super().check()
        stages = self.plan_stages(self.build_model())  # which refuses sizes that the network cannot take
        val_items = sum(1 for _ in self.items("val"))
        selected_on = selection_metric(val_items, stages[-1].is_rl)
        if selected_on == "val/CIDEr":
            return []
        metric = selected_on.removeprefix("val/")
        return [f"{val_items} validation items are too few for CIDEr, so selection is on {metric}"]

    def fit(self, device: torch.device, checkpoints: CheckpointStore, listener: Listener) -> TrainingResult:
        job = self.job
        torch.manual_seed(job.seed)  # every worker starts from the same weights
        model = self.build_model().to(device)
        train = CaptionDataset(self.items("train"), self.store, self.tokenizer, model.copies)
        if self.transfer:
            self.transfer.load_into(model)  # its scaler too, as the weights expect features on that scale
        else:
            model.scaler.fit(train.features, train.item_count)
        train_loader = BatchLoader(train, model)

        if not self.learns:
            weights = _memorise(train_loader, range(len(train)))
            return self._result(model, Checkpoint(best_weights=weights), selected_on="nothing")

        group = ProcessGroup()
        listener(Started(describe_device(device), group.size))
        stages = self.plan_stages(model)
        val = CaptionDataset(self.items("val"), self.store, self.tokenizer, model.copies)
        selected_on = selection_metric(val.item_count, stages[-1].is_rl)
        validator = Validator(BatchLoader(val, model, train_loader), selected_on, job.settings.precision, group)
        loop = TrainingLoop(train_loader, validator, job.settings, job.seed, checkpoints, listener, group)
        state = loop.fit(stages)
        if model.examples_kept:  # only now, so that no checkpoint has to hold them
            state.best_weights = _memorise_if_better(train_loader, validator, state)
        return self._result(model, state, selected_on)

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


def _memorise(loader: BatchLoader, indices: Sequence[int]) -> dict[str, Tensor]:
    """Show these captions to the loader's model, and return its weights with what it has stored."""
    loader.model.memorise((batch.inputs, batch.captions) for batch in loader.in_order(indices))
    return {name: tensor.cpu() for name, tensor in loader.model.state_dict().items()}


def _memorise_if_better(loader: BatchLoader, validator: Validator, state: Checkpoint) -> dict[str, Tensor]:
    """Return the best weights with stored training examples, unless validation shows that those do not help."""
    model = loader.model
    model.load_state_dict(state.best_weights)
    model.temperature = state.temperature
    indices = _spread_evenly(len(loader.dataset), model.examples_kept)
    if validator.selected_on != "val/CIDEr":  # too few items to tell, and a small catalogue gains from examples
        return _memorise(loader, indices)

    cider_without = validator.cider(Search())
    weights = _memorise(loader, indices)
    return weights if validator.cider(Search()) > cider_without else state.best_weights


def _spread_evenly(total: int, limit: int) -> list[int]:
    """Return at most `limit` evenly spaced indices below `total`."""
    count = min(total, limit)
    return [index * total // count for index in range(count)]
