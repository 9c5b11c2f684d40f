"""Fine-tunes a model from the hub to reply to each product's prompt with its description.

Only low-rank adapters (LoRA) learn, which spares the gradients and the optimiser's state of all other weights.
They are merged into the weights when the model is saved, so captioning needs neither peft nor the hub.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from poet.errors import PoetError
from poet.models.config import NETWORK_FOLDER, ModelConfig
from poet.models.kernels.lora import lora_linear
from poet.training.checkpoint import CheckpointStore
from poet.training.data import shuffled_batches
from poet.training.distributed import ProcessGroup
from poet.training.events import Listener, Started
from poet.training.job import ModelTrainer, TrainingJob, TrainingResult
from poet.training.loop import TrainingLoop, TrainingStage
from poet.training.objectives import Objective, Ratio
from poet.utils.batches import batched
from poet.utils.devices import autocast, describe_device, precision_dtype
from poet.utils.hub import find_writer

NEEDS_PEFT = "fine-tuning is an extra; in a clone of Poet, run: pip install '.[writer]'"
REPLY_QUANTILE = 0.98
REPLY_ALLOWANCE = 1.2  # a caption may be this much longer than that quantile of the descriptions
MAX_REPLY_TOKENS = 320


class HubModel(Protocol):
    """A `LanguageModel` or a `VisionLanguageModel`."""

    network: Any

    def encode(self, text: str) -> list[int]: ...

    def training_inputs(self, prompts: Sequence[Any], replies: Sequence[str]) -> tuple[Any, list[int]]: ...

    def save(self, folder: Path) -> None: ...


class Pair(NamedTuple):
    """One example to learn from."""

    prompt: Any
    reply: str
    prompt_length: int = 0  # in characters; a batch holds examples of like length


class ReplyBatch(NamedTuple):
    inputs: Any  # the network's keyword arguments
    reply_lengths: list[int]


class FineTuner(ModelTrainer):
    """A subclass says how to load its model, and what it reads of each product."""

    learns = True
    frozen_modules: str | None = None  # a pattern for the names of those that get no adapter

    def __init__(self, job: TrainingJob, pretrained: str, revision: str, rank: int) -> None:
        super().__init__(job)
        self.pretrained = pretrained
        self.revision = revision
        self.rank = rank

    @abstractmethod
    def load_model(self, folder: Path, device: torch.device, dtype: torch.dtype) -> HubModel:
        """Load the model in a folder of the hub's layout."""

    @abstractmethod
    def pairs(self, split: str) -> list[Pair]:
        """Return an example for each description of "train" or "val"."""

    def make_prompts(self, pairs: Sequence[Pair]) -> list[Any]:
        """Return a batch's prompts. A subclass can leave until now what is too large to keep, such as frames."""
        return [pair.prompt for pair in pairs]

    @cached_property
    def base_folder(self) -> Path:
        if self.job.start_from and self.uses_start_model():
            return self.job.start_from.unpack() / NETWORK_FOLDER
        try:
            return find_writer(self.pretrained, self.revision)
        except PoetError as error:
            raise PoetError(f"models.{self.job.spec.name}.pretrained: {error}") from None

    def uses_start_model(self) -> bool:
        if self.job.start_from is None:
            return False
        start = ModelConfig.load(self.job.start_from.unpack()).spec
        return start.base == self.job.spec.base and start.options["pretrained"] == self.job.spec.options["pretrained"]

    def check(self) -> list[str]:
        if not find_spec("peft"):
            raise PoetError(f"models.{self.job.spec.name}: {NEEDS_PEFT}")
        _ = self.base_folder
        return super().check()

    def fit(self, device: torch.device, checkpoints: CheckpointStore, listener: Listener) -> TrainingResult:
        settings = self.job.settings.model_copy(update={"feature_dropout": 0})  # the model reads no features
        dtype = precision_dtype(device, settings.precision)
        model = self.load_model(self.base_folder, device, dtype)
        torch.manual_seed(self.job.seed)  # every worker starts from the same weights
        adapters = Adapters(model.network, self.rank, self.frozen_modules)

        group = ProcessGroup()
        listener(Started(describe_device(device), group.size))
        train = _PairLoader(self, model, adapters, _PairDataset(self.pairs("train")))
        val = _PairLoader(self, model, adapters, _PairDataset(self.pairs("val")))
        validator = _LossValidator(val, settings.batch_size, settings.precision, group)
        objective = Objective("loss", list(adapters.parameters()), adapters.reply_loss)
        loop = TrainingLoop(train, validator, settings, self.job.seed, checkpoints, listener, group)
        state = loop.fit([TrainingStage([objective], settings.epochs, settings.lr)])
        parameters = model.network.num_parameters() - sum(map(torch.numel, adapters.parameters()))
        details = {"max_tokens": _reply_limit(model, train.dataset.pairs)}
        return TrainingResult(state.best_weights, state.history, state.best_epoch, "val/loss", parameters, details)

    def save(self, result: TrainingResult, folder: Path) -> None:
        model = self.load_model(self.base_folder, torch.device("cpu"), torch.float32)
        adapters = Adapters(model.network, self.rank, self.frozen_modules)
        adapters.load_state_dict(result.best_weights)
        model.network = adapters.merge()
        model.save(folder / NETWORK_FOLDER)


def _reply_limit(model: HubModel, pairs: Sequence[Pair]) -> int:
    """Return how many tokens a caption may take. One that never ends holds up its whole batch."""
    usual = np.quantile([len(model.encode(pair.reply)) + 1 for pair in pairs], REPLY_QUANTILE)
    return min(MAX_REPLY_TOKENS, math.ceil(REPLY_ALLOWANCE * usual))


def lora_config(rank: int, frozen_modules: str | None = None) -> Any:
    """Return peft's settings for an adapter on every linear layer whose name `frozen_modules` does not match."""
    from peft import LoraConfig

    return LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", exclude_modules=frozen_modules)


def _fused_forward(layer: Any, x: Tensor) -> Tensor:
    """Return what a linear layer of peft's does."""
    (name,) = layer.active_adapters
    return lora_linear(x, layer.base_layer, layer.lora_A[name].weight, layer.lora_B[name].weight, layer.scaling[name])


class Adapters(nn.Module):
    """Adds LoRA to a network. Its own parameters are the adapters alone, so a checkpoint takes a few megabytes."""

    def __init__(self, network: Any, rank: int, frozen_modules: str | None) -> None:
        from peft import get_peft_model

        super().__init__()
        adapted = get_peft_model(network, lora_config(rank, frozen_modules))
        for layer in adapted.modules():
            if type(getattr(layer, "base_layer", None)) is nn.Linear:
                layer.forward = partial(_fused_forward, layer)
        self.weights = nn.ParameterList(weight for weight in adapted.parameters() if weight.requires_grad)
        self.run = adapted.get_base_model().__call__  # methods, as a module would count among the parameters
        self.output_layer = network.get_output_embeddings
        self.merge = adapted.merge_and_unload

    @property
    def device(self) -> torch.device:
        return self.weights[0].device

    def reply_loss(self, batch: Any) -> tuple[Tensor, Ratio]:
        """Return the cross-entropy of the replies, summed, and again with their number of tokens."""
        ids = batch.inputs["input_ids"]
        lengths = ids.new_tensor(batch.reply_lengths)
        is_reply = torch.arange(1, ids.size(1), device=self.device) >= ids.size(1) - lengths[:, None]

        def keep_replies(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
            return inputs[0][:, :-1][is_reply][None]

        # By a hook, as the network may go on to scale or cap the logits.
        with self.output_layer().register_forward_pre_hook(keep_replies):
            logits = self.run(**batch.inputs, use_cache=False).logits.squeeze(0)
        loss = F.cross_entropy(logits.float(), ids[:, 1:][is_reply], reduction="sum")
        return loss, (loss, lengths.sum())


class _PairDataset:
    def __init__(self, pairs: list[Pair]) -> None:
        self.pairs = pairs
        self.lengths = np.array([len(pair.reply) for pair in pairs])
        self.total_lengths = self.lengths + [pair.prompt_length for pair in pairs]

    def shuffled(self, batch_size: int, seed: int, epoch: int, once_per_item: bool = False) -> list[NDArray[np.int64]]:
        return shuffled_batches(np.arange(len(self.pairs)), self.total_lengths, batch_size, seed, epoch)


@dataclass
class _PairLoader:
    trainer: FineTuner
    hub_model: HubModel
    model: Adapters
    dataset: _PairDataset

    def load(self, indices: Sequence[int]) -> ReplyBatch:
        pairs = [self.dataset.pairs[index] for index in indices]
        replies = [pair.reply for pair in pairs]
        return ReplyBatch(*self.hub_model.training_inputs(self.trainer.make_prompts(pairs), replies))


@dataclass
class _LossValidator:
    """Chooses the epoch by its loss, since writing every validation caption would take as long as the epoch."""

    loader: _PairLoader
    batch_size: int
    precision: str
    group: ProcessGroup

    @torch.no_grad()
    def validate(self, objective: Objective) -> dict[str, float]:
        by_length = np.argsort(self.loader.dataset.total_lengths, kind="stable").tolist()
        sums = torch.zeros(2, device=self.loader.model.device)
        with autocast(sums.device, self.precision):
            for indices in batched(self.group.shard(by_length), self.batch_size):
                _, ratio = self.loader.model.reply_loss(self.loader.load(indices))
                sums += torch.stack(ratio)
        self.group.all_reduce([sums])
        return {"val/loss": (sums[0] / sums[1]).item()}
