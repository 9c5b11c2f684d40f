"""A small rendered shop on an untrained backbone: as a workspace, and as a trained model without any service."""

import shutil
from pathlib import Path

import torch

from poet.catalog.curation import curate
from poet.catalog.items import load_items, save_items
from poet.details.fitting import fit_detector
from poet.features.store import FeatureLayout, FeatureStore, write_store
from poet.guard.lexicon import Lexicon
from poet.models.config import DETECTOR_FOLDER, LEXICON_FILE
from poet.models.registry import ModelSpec
from poet.settings import Dataset, Filter, Model, Parts, Split, Text, Train, Variant, Vision
from poet.text.tokenizer import Tokenizer
from poet.training.job import TrainingJob
from poet.utils.storage import StagedPath
from poet.vision.extractor import Extractor, fit_extractor
from tests.support import poet, set_params
from tests.toy import fit, save_trained


def small_workspace(folder, backbone, *options, **train):
    """Nine epochs give well-formed captions on any CPU, and 25 give far better ones."""
    poet("init", folder, "--name", "shop", *options)
    set_params(
        folder,
        filter={"min_pv": 0, "min_ctr": 0},
        split={"val": 0.3, "test": 0.1},
        vision={"backbone": str(backbone), "frames": 2, "size": 56},
        model={"width": 32},
        train={"epochs": 9, "batch_size": 8, "lr": 0.02} | train,
        matrix={"models": ["poet"]},
    )
    return folder


def train_model(shop, backbone, folder, name, epochs):
    items = curate(shop, Dataset(), Filter(enabled=False), Split(val=0.1, test=0)).items
    media = [[shop / file for file in item.media] for item in items]
    fit_extractor(
        media, Vision(backbone=str(backbone), frames=3, size=56), Parts(count=4), folder / "e", torch.device("cpu")
    )
    extractor = Extractor(folder / "e", torch.device("cpu"))
    rows = dict(zip((item.id for item in items), extractor.encode(list(map(extractor.read, media))), strict=True))
    write_store(folder, FeatureLayout.of(extractor.spec), list(rows), rows.get)
    save_items(folder / "items.jsonl", items)
    tokenizer = Tokenizer.fit([item.descriptions[0] for item in items], [item.aspects for item in items], "zh", Text())
    spec = ModelSpec.from_settings(name, Variant(), Path()).completed()
    settings = Train(epochs=epochs, batch_size=16, lr=0.02, patience=epochs, label_smoothing=0.02, precision="float32")
    job = TrainingJob(
        spec, tokenizer, StagedPath(folder / "items.jsonl"), StagedPath(folder), settings, Model(width=48, dropout=0)
    )
    save_trained(job, fit(job), folder / "model", folder / "e", synthetic=True)
    Lexicon.fit([(item.aspects, item.descriptions) for item in items]).save(folder / "model" / LEXICON_FILE)
    return folder / "model"


def with_detector(model, folder):
    """Return a copy of one of `train_model`'s models, with the detector that the details stage would give it."""
    detector = fit_detector(load_items(model.parent / "items.jsonl"), FeatureStore(model.parent), "zh", lambda _: None)
    copy = shutil.copytree(model, folder / "model")
    detector.save(copy / DETECTOR_FOLDER)
    return copy
