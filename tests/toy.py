"""A handful of items with random features, for tests of models and training."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from poet.catalog.items import Item, save_items
from poet.features.store import FeatureLayout, FeatureStore, write_store
from poet.models.config import EXTRACTOR_FOLDER, TOKENIZER_FILE, ModelConfig
from poet.models.registry import ModelSpec
from poet.settings import Model, Text, Train, Variant
from poet.text.aspects import parse_aspects
from poet.text.tokenizer import Tokenizer
from poet.training.data import CaptionDataset
from poet.training.job import TrainingJob
from poet.utils.storage import StagedPath

LAYOUT = FeatureLayout(frame_dim=12, parts=2, part_dim=6)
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
        self.tokenizer = Tokenizer.fit(
            self.texts, [i.aspects for i in self.items], "en", Text(min_count=self.min_count)
        )
        self.aspects = [self.tokenizer.encode_aspects(item.aspects) for item in self.items]
        both = self.items + self.val
        save_items(self.folder / "items.jsonl", both)
        write_store(self.folder, LAYOUT, [item.id for item in both], lambda name: self.features[int(name[-3:])])

    def job(self, name="poet", dropout=0.0, **train):
        settings = Train(
            **{"precision": "float32", "feature_dropout": 0, "label_smoothing": 0, "lr": 0.02, "rl_epochs": 1} | train
        )
        spec = ModelSpec.from_settings(name, Variant(), self.folder).completed()
        items = StagedPath(self.folder / "items.jsonl")
        return TrainingJob(
            spec, self.tokenizer, items, StagedPath(self.folder), settings, Model(width=32, dropout=dropout)
        )

    def examples(self, model):
        return CaptionDataset(self.items, FeatureStore(self.folder), self.tokenizer, model.copies)


def fit(job, checkpoints=None, listener=lambda event: None):
    return job.run(torch.device("cpu"), checkpoints or NoCheckpoints(), listener)


def trained(job):
    model = job.make_trainer().build_model()
    model.load_state_dict(fit(job).best_weights)
    return model.eval()


def save_trained(job, result, folder, extractor, synthetic=False):
    """A model's folder, as the train stage writes it."""
    trainer = job.make_trainer()
    shutil.copytree(extractor, folder / EXTRACTOR_FOLDER)
    trainer.tokenizer.save(folder / TOKENIZER_FILE)
    trainer.save(result, folder)
    ModelConfig(job.spec, "shop", synthetic, details=result.details).save(folder)
