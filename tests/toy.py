"""A handful of items with random features, for tests of models and training."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from poet.catalog.items import Item, save_items
from poet.features.store import FeatureStore, Layout, write_store
from poet.models.registry import Recipe
from poet.parcels import Parcel
from poet.settings import Model, Text, Train, Variant
from poet.text.aspects import parse_aspects
from poet.text.codec import Codec
from poet.training.examples import Examples
from poet.training.job import Job, sizes_for

LAYOUT = Layout(frame_dim=12, parts=2, part_dim=6)
ROWS = [  # frames, aspects, description
    (10, "colour:red|type:dress", "Red dress with long sleeves."),
    (1, "colour:blue|type:top|fabric:soft cotton", "Blue top."),
    (3, "", "Green skirt in soft cotton with pockets."),
    (2, "type:dress", "Short dress with pockets."),
    (9, "colour:red|type:top", "Red top in cotton."),
    (4, "colour:blue", "Long blue skirt."),
    (2, "type:top|fabric:wool", "Wool top with short sleeves."),
]


class NoCheckpoints:
    def latest(self):
        return None

    def save(self, checkpoint):
        pass


@dataclass
class Toy:
    """The validation split repeats the training split, so that overfitting shows."""

    folder: Path
    rows: list
    min_count: int = 1

    def __post_init__(self):
        rng = np.random.default_rng(0)
        self.features = [rng.normal(size=(frames, 24)).astype(np.float16) for frames, _, _ in self.rows]
        self.items, self.val = (
            [Item(f"{split}{i:03}", [], parse_aspects(a), [text], split) for i, (_, a, text) in enumerate(self.rows)]
            for split in ("train", "val")
        )
        self.texts = [text for *_, text in self.rows]
        self.codec = Codec.fit(self.texts, [i.aspects for i in self.items], "en", Text(min_count=self.min_count))
        self.aspects = [self.codec.encode_aspects(item.aspects) for item in self.items]
        both = self.items + self.val
        save_items(self.folder / "items.jsonl", both)
        write_store(self.folder, LAYOUT, [item.id for item in both], lambda name: self.features[int(name[-3:])])

    def job(self, name="poet", dropout=0.0, **train):
        sizes = sizes_for(self.items, FeatureStore(self.folder), self.codec, Model(width=32, dropout=dropout))
        settings = Train(
            **{"precision": "float32", "feature_dropout": 0, "label_smoothing": 0, "lr": 0.02, "rl_epochs": 1} | train
        )
        recipe = Recipe.from_settings(name, Variant(), self.folder).completed()
        return Job(recipe, sizes, self.codec, settings, 0, Parcel(self.folder / "items.jsonl"), Parcel(self.folder))

    def examples(self, model):
        return Examples(self.items, FeatureStore(self.folder), self.codec, model.copies)


def fit(job, checkpoints=None, listener=lambda event: None):
    return job.run(torch.device("cpu"), checkpoints or NoCheckpoints(), listener)


def trained(job):
    model = job.recipe.build(job.sizes)
    model.load_state_dict(fit(job).best_weights)
    return model.eval()
