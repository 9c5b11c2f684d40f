"""Shops of random products, as training reads them, for benchmarks that must run without a workspace."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import torch

from benchmarks import plain_poet
from poet.catalog.items import Item, save_items
from poet.details.fitting import fit_detector
from poet.features.store import FeatureLayout, Features, FeatureStore, write_store
from poet.guard.lexicon import Lexicon
from poet.models.config import DETECTOR_FOLDER, EXTRACTOR_FOLDER, LEXICON_FILE
from poet.models.registry import MODELS, ModelSpec
from poet.settings import Model, Text, Train
from poet.text.aspects import parse_aspects
from poet.text.tokenizer import Tokenizer
from poet.training.checkpoint import CheckpointStore
from poet.training.job import TrainingJob, TrainingResult
from poet.utils.storage import Folder, StagedPath
from poet.vision.spec import ExtractorSpec

PHOTO_FILE = "photo.png"  # every item's media, for a model that reads pictures
LOOKS = [("red", "blue", "green", "black"), ("long", "short", "wide"), ("round", "square", "high")]
FABRICS = ("cotton", "wool", "silk", "linen")
FEATURE_NOISE = 4  # times the deviation that one look adds, so that a model errs and the guard has work


class Shop:
    """Items and their features, written to a new temporary folder."""

    def __init__(self, items: Sequence[Item], layout: FeatureLayout, features: Callable[[str], Features]) -> None:
        self.folder = Path(mkdtemp())
        self.items = items
        save_items(self.folder / "items.jsonl", items)
        write_store(self.folder, layout, [item.id for item in items], features)
        self.store = FeatureStore(self.folder)
        texts = [item.descriptions[0] for item in items]
        self.tokenizer = Tokenizer.fit(texts, [item.aspects for item in items], "en", Text())

    def split(self, name: str) -> list[Item]:
        return [item for item in self.items if item.split == name]

    def job(self, name: str, settings: Train, model_settings: Model, **options: Any) -> TrainingJob:
        """Return the job that trains a built-in model, with these options of its own."""
        return TrainingJob(
            spec=ModelSpec(name, name, MODELS[name].options | options).completed(),
            tokenizer=self.tokenizer,
            items=StagedPath(self.folder / "items.jsonl"),
            features=StagedPath(self.folder),
            settings=settings,
            model_settings=model_settings,
            media_folder=self.folder,
        )

    def save_model(self, job: TrainingJob, result: TrainingResult) -> Path:
        """Return a new folder with the trained model, and with the lexicon and the detector that guard it."""
        folder = Path(mkdtemp())
        train = self.split("train")
        Lexicon.fit([(item.aspects, item.descriptions) for item in train]).save(folder / LEXICON_FILE)
        fit_detector(train, self.store, "en", embed_phrases=lambda _: None).save(folder / DETECTOR_FOLDER)
        sizes = asdict(self.store.layout)
        ExtractorSpec(method="released", dim=sizes.pop("frame_dim"), **sizes).save(folder / EXTRACTOR_FOLDER)
        job.make_trainer().complete_folder(result, folder, "random", synthetic=True)
        return folder


def fit(job: TrainingJob, device: torch.device) -> TrainingResult:
    return job.run(device, CheckpointStore(Folder(Path(mkdtemp()))), lambda event: None)


def noise_shop(sizes: plain_poet.Sizes, train: int, val: int) -> Shop:
    """Return a shop with nothing to learn, whose videos, aspects and descriptions all have the full sizes."""
    rng = np.random.default_rng(0)
    items = []
    for index, split in enumerate(["train"] * train + ["val"] * val):
        values = rng.integers(sizes.aspect_vocab // sizes.aspects, size=sizes.aspects)
        aspects = [f"key{key}:a{value}" for key, value in enumerate(values)]
        text = " ".join(f"w{word}" for word in rng.integers(sizes.vocab, size=sizes.max_words))
        items.append(Item(f"{index:06}", [], parse_aspects(aspects), [text], split))
    shape = (sizes.frames, _feature_width(sizes))
    return Shop(items, _layout(sizes), lambda _: rng.random(shape, np.float32).astype(np.float16))


def dress_shop(sizes: plain_poet.Sizes, train: int, val: int) -> Shop:
    """Return a shop of dresses whose looks are in the features, and whose fabric is in the aspects.

    Videos differ in length, and so do descriptions and lists of aspects.
    """
    rng = np.random.default_rng(0)
    directions = {value: rng.normal(size=_feature_width(sizes)) for values in LOOKS for value in values}
    items = []
    features = {}
    for index, split in enumerate(["train"] * train + ["val"] * val):
        colour, sleeves, neck = (str(rng.choice(values)) for values in LOOKS)
        fabric = rng.choice(FABRICS)
        aspects = [f"fabric:{fabric}", "type:dress", f"colour:{colour}"][: 1 + index % 3]
        text = f"A {colour} dress in {fabric} with {sleeves} sleeves."
        if index % 2:
            text += f" It has a {neck} neck."
        item = Item(f"{index:06}", [PHOTO_FILE], parse_aspects(aspects), [text], split)
        noise = rng.normal(scale=FEATURE_NOISE, size=(1 + index % sizes.frames, _feature_width(sizes)))
        features[item.id] = (directions[colour] + directions[sleeves] + directions[neck] + noise).astype(np.float16)
        items.append(item)
    return Shop(items, _layout(sizes), features.__getitem__)


def _layout(sizes: plain_poet.Sizes) -> FeatureLayout:
    return FeatureLayout(sizes.frame_dim, sizes.parts, sizes.part_dim)


def _feature_width(sizes: plain_poet.Sizes) -> int:
    return sizes.frame_dim + sizes.parts * sizes.part_dim
