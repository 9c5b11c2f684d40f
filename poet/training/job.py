"""One model to train, described so that any process can run it."""

from dataclasses import dataclass
from pathlib import Path

import torch

from poet.catalog.items import Item, load_items
from poet.features.store import FeatureStore
from poet.models.interface import Sizes
from poet.models.registry import Recipe
from poet.settings import Model, Train
from poet.text.codec import Codec
from poet.training.checkpoint import Checkpoint, Checkpoints
from poet.training.events import Listener
from poet.training.examples import Examples
from poet.training.loop import Trainer


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    sizes: Sizes
    codec: Codec
    settings: Train
    seed: int
    items: Path
    features: Path

    def run(self, device: torch.device, checkpoints: Checkpoints, listener: Listener) -> Checkpoint:
        """The history and the best weights."""
        torch.manual_seed(self.seed)  # every worker starts from the same weights
        model = self.recipe.build(self.sizes).to(device)
        store, items = FeatureStore(self.features), load_items(self.items)
        train, val = (
            Examples(split, [store[item.id] for item in split], self.codec, model.copies)
            for split in (store.split(items, "train"), store.split(items, "val"))
        )
        model.scaler.fit(train.features)
        if not model.learns:
            model.memorise(train.in_order(range(len(train)), model))
            return Checkpoint(best_weights={name: tensor.cpu() for name, tensor in model.state_dict().items()})
        state = Trainer(model, train, val, self.settings, self.seed, checkpoints, listener).fit()
        return Checkpoint(state.history, state.best_epoch, state.best_weights)


def sizes_for(train: list[Item], store: FeatureStore, codec: Codec, model: Model) -> Sizes:
    return Sizes(
        frames=max(len(store[item.id]) for item in train),
        **vars(store.layout),
        words=len(codec.words),
        aspects=len(codec.aspects),
        aspect_keys=len(codec.aspect_keys),
        width=model.width,
        dropout=model.dropout,
    )
