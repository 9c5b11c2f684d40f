"""A handful of items with random features, for tests of models and training."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from poet.catalog.items import Item, save_items
from poet.features.store import FeatureLayout, FeatureStore, write_store
from poet.models.config import EXTRACTOR_FOLDER
from poet.models.registry import ModelSpec
from poet.settings import Model, Text, Train, Variant
from poet.text.aspects import parse_aspects
from poet.text.tokenizer import Tokenizer
from poet.training.data import CaptionDataset
from poet.training.job import TrainingJob
from poet.utils.storage import StagedPath

LAYOUT = FeatureLayout(frame_dim=12, parts=2, part_dim=6)
FEATURE_WIDTH = LAYOUT.frame_dim + LAYOUT.parts * LAYOUT.part_dim
MODEL_WIDTH = 32
TRAIN_DEFAULTS = {"precision": "float32", "feature_dropout": 0, "label_smoothing": 0, "lr": 0.02, "rl_epochs": 1}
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
    """A checkpoint store that keeps nothing."""

    def latest(self):
        return None

    def save(self, checkpoint):
        pass


@dataclass
class Toy:
    """Writes rows as a data set. The validation split repeats the training split, so that overfitting shows."""

    folder: Path
    rows: list
    min_count: int = 1
    language: str = "en"

    def __post_init__(self):
        rng = np.random.default_rng(0)
        self.features = [rng.normal(size=(frames, FEATURE_WIDTH)).astype(np.float16) for frames, _, _ in self.rows]
        self.items = self._split("train")
        self.val = self._split("val")
        self.texts = [text for *_, text in self.rows]
        aspects = [item.aspects for item in self.items]
        self.tokenizer = Tokenizer.fit(self.texts, aspects, self.language, Text(min_count=self.min_count))
        self.aspects = [self.tokenizer.encode_aspects(listed) for listed in aspects]

        items = self.items + self.val
        features = {item.id: rows for item, rows in zip(items, 2 * self.features, strict=True)}
        save_items(self.folder / "items.jsonl", items)
        write_store(self.folder, LAYOUT, list(features), features.__getitem__)

    def _split(self, split):
        return [
            Item(f"{split}{index:03}", [], parse_aspects(aspects), [text], split)
            for index, (_, aspects, text) in enumerate(self.rows)
        ]

    def job(self, name="poet", dropout=0.0, **train):
        """Return a job for a built-in model. Other keywords are `train` settings."""
        return TrainingJob(
            spec=ModelSpec.from_settings(name, Variant(), self.folder).completed(),
            tokenizer=self.tokenizer,
            items=StagedPath(self.folder / "items.jsonl"),
            features=StagedPath(self.folder),
            settings=Train(**TRAIN_DEFAULTS | train),
            model_settings=Model(width=MODEL_WIDTH, dropout=dropout),
        )

    def examples(self, model):
        """Return the training split as this model reads it."""
        return CaptionDataset(self.items, FeatureStore(self.folder), self.tokenizer, model.copies)


def fit(job, checkpoints=None, listener=lambda event: None, device="cpu"):
    """Run a job, and return its result."""
    return job.run(torch.device(device), checkpoints or NoCheckpoints(), listener)


def untrained(job):
    return job.make_trainer().build_model()


def trained(job):
    """Run a job, and return the model with its best weights, in eval mode."""
    model = untrained(job)
    model.load_state_dict(fit(job).best_weights)
    return model.eval()


def save_trained(job, result, folder, extractor, synthetic=False):
    """Write a model's folder as the train stage does."""
    shutil.copytree(extractor, folder / EXTRACTOR_FOLDER)
    job.make_trainer().complete_folder(result, folder, "shop", synthetic)
