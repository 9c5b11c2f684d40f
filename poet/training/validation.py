"""The held-out figures of an epoch, and which epoch they favour."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch

from poet.evaluation.metrics import MIN_ITEMS_FOR_CIDER, cider, tokenized
from poet.models.generation import BATCH_SIZE, GREEDY, generate_captions
from poet.models.search import beam_search
from poet.text.special import PAD
from poet.training.data import BatchLoader, in_batches
from poet.training.distributed import ProcessGroup
from poet.training.objectives import Objective, Ratio, TrainingBatch, mean_reward
from poet.utils.devices import autocast

Metrics = dict[str, float]
# Below this, CIDEr comes from a few chance matches, and would pick cross-entropy epochs at random.
TELLING_CIDER = 5.0


def selection_metric(validation_items: int, is_rewarded: bool) -> str:
    """The reward is CIDEr with the training split's frequencies, which needs no minimum of items."""
    return "val/CIDEr" if validation_items >= MIN_ITEMS_FOR_CIDER else "val/reward" if is_rewarded else "val/loss"


def merit(metrics: Metrics, is_rewarded: bool) -> tuple[float, float]:
    """The loss breaks ties."""
    score = metrics.get("val/CIDEr", metrics.get("val/reward", 0))
    return score if is_rewarded else max(score, TELLING_CIDER), -metrics["val/loss"]


@dataclass
class Validator:
    lessons: BatchLoader
    selected_on: str
    precision: str
    group: ProcessGroup

    @torch.no_grad()
    def __call__(self, phase: Objective) -> Metrics:
        model, examples = self.lessons.model.eval(), self.lessons.examples
        by_length = np.argsort(examples.lengths, kind="stable")
        if phase.check:
            return {f"val/{phase.check[0]}": self._ratio(phase.check[1], by_length)}

        def loss(lesson: TrainingBatch) -> Ratio:
            return model.loss(lesson.batch, lesson.captions), (lesson.captions[:, 1:] != PAD).sum()

        def reward(lesson: TrainingBatch) -> Ratio:
            return mean_reward(lesson.gains(beam_search(model, lesson.batch, lesson.max_words)[:, None]))

        metrics = {"val/loss": self._ratio(loss, by_length)}
        if self.selected_on == "val/reward":
            metrics["val/reward"] = self._ratio(reward, examples.firsts)
        elif self.selected_on == "val/CIDEr":
            metrics["val/CIDEr"] = self._cider()
        return metrics

    def _ratio(self, measure: Callable[[TrainingBatch], Ratio], indices: Iterable[int]) -> float:
        sums = torch.zeros(2, device=self.lessons.model.device)
        with autocast(sums.device, self.precision):
            for lesson in self.lessons.in_order(self.group.share(list(indices))):
                sums += torch.stack(measure(lesson))
        self.group.add_up([sums])
        return (sums[0] / sums[1].clamp(min=1)).item()

    def _cider(self) -> float:
        model, examples, mine = self.lessons.model, self.lessons.examples, []
        for items in in_batches(self.group.share(range(examples.items)), BATCH_SIZE):
            inputs = list(map(examples.features, items)), list(map(examples.aspects, items))
            mine += generate_captions(model, examples.tokenizer, *inputs, GREEDY, self.precision)
        references = list(map(examples.references, range(examples.items)))
        return cider(tokenized(self.group.join(mine), references, examples.tokenizer.language))
