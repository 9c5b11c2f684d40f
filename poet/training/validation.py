"""An epoch's metrics on the validation split, and the choice of the best epoch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch

from poet.evaluation.metrics import MIN_ITEMS_FOR_CIDER, cider, tokenize_corpus
from poet.models.generation import BATCH_SIZE, GREEDY, generate_captions
from poet.models.search import beam_search
from poet.settings import Search
from poet.training.data import BatchLoader
from poet.training.distributed import ProcessGroup
from poet.training.objectives import Objective, Ratio, TrainingBatch, mean_reward
from poet.utils.batches import batched
from poet.utils.devices import autocast

# Below this, CIDEr comes from a few chance matches, and would pick cross-entropy epochs at random.
MIN_MEANINGFUL_CIDER = 5.0

Metrics = dict[str, float]


def selection_metric(validation_items: int, is_rl: bool) -> str:
    """Return the name of the metric that chooses the best epoch."""
    if validation_items >= MIN_ITEMS_FOR_CIDER:
        return "val/CIDEr"
    # The reward is CIDEr with the training split's frequencies, which needs no minimum of items.
    return "val/reward" if is_rl else "val/loss"


def selection_key(metrics: Metrics, is_rl: bool) -> tuple[float, float]:
    """Return a key that is greater for a better epoch. The loss breaks ties."""
    score = metrics.get("val/CIDEr", metrics.get("val/reward", 0))
    if not is_rl:
        score = max(score, MIN_MEANINGFUL_CIDER)
    return score, -metrics["val/loss"]


def selection_score(metrics: Metrics) -> float:
    """Return `selection_key` as one number, by which trainings with different settings can be ranked."""
    score, negative_loss = selection_key(metrics, is_rl=False)
    return score if score > MIN_MEANINGFUL_CIDER else negative_loss


def best_validation(history: Iterable[Metrics]) -> Metrics:
    """Return the metrics of the best epoch, or none if no epoch has had its captions validated."""
    return max((metrics for metrics in history if "val/loss" in metrics), key=selection_score, default={})


@dataclass
class Validator:
    """Scores a model on the validation split, which the workers divide between them."""

    loader: BatchLoader
    selected_on: str
    precision: str
    group: ProcessGroup

    @torch.no_grad()
    def validate(self, objective: Objective) -> Metrics:
        """Return the loss and the selection metric, or the objective's own metric if it has one."""
        self.loader.model.eval()
        dataset = self.loader.dataset
        by_length = np.argsort(dataset.lengths, kind="stable")
        if own := objective.validation_metric:
            return {f"val/{own.name}": self._average(own.compute, by_length)}

        metrics = {"val/loss": self._average(self._loss, by_length)}
        if self.selected_on == "val/reward":
            metrics["val/reward"] = self._average(self._reward, dataset.first_captions)
        elif self.selected_on == "val/CIDEr":
            metrics["val/CIDEr"] = self.cider(GREEDY)
        return metrics

    def _loss(self, batch: TrainingBatch) -> Ratio:
        return self.loader.model.loss(batch.inputs, batch.captions), batch.count_targets()

    def _reward(self, batch: TrainingBatch) -> Ratio:
        words = beam_search(self.loader.model, batch.inputs, batch.max_words)
        return mean_reward(batch.rewards(words[:, None]))

    def _average(self, compute: Callable[[TrainingBatch], Ratio], indices: Iterable[int]) -> float:
        sums = torch.zeros(2, device=self.loader.model.device)
        with autocast(sums.device, self.precision):
            for batch in self.loader.in_order(self.group.shard(list(indices))):
                sums += torch.stack(compute(batch))
        self.group.all_reduce([sums])
        return (sums[0] / sums[1].clamp(min=1)).item()

    def cider(self, search: Search) -> float:
        """Return the CIDEr of the unguarded captions that this search finds."""
        dataset = self.loader.dataset
        all_items = range(dataset.item_count)
        captions = []
        for items in batched(self.group.shard(all_items), BATCH_SIZE):
            features = [dataset.features(item) for item in items]
            aspects = [dataset.aspects(item) for item in items]
            captions += generate_captions(
                self.loader.model, dataset.tokenizer, features, aspects, search, self.precision
            )
        references = [dataset.references(item) for item in all_items]
        return cider(tokenize_corpus(self.group.all_gather(captions), references, dataset.tokenizer.language))
