"""A made-up English catalogue whose features show its details plainly, for tests of the detector and its uses."""

from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from poet.catalog.items import Item, save_items
from poet.details.detector import Detector
from poet.details.fitting import fit_detector
from poet.features.store import FeatureLayout, FeatureStore, write_store
from poet.guard.lexicon import Lexicon
from poet.models.config import DETECTOR_FOLDER, LEXICON_FILE
from poet.models.registry import ModelSpec
from poet.settings import Model, Text, Train, Variant
from poet.text.aspects import parse_aspects
from poet.text.tokenizer import Tokenizer
from poet.training.job import TrainingJob
from poet.utils.storage import StagedPath
from tests.toy import fit, save_trained

LAYOUT = FeatureLayout(frame_dim=48, parts=1, part_dim=8)
WIDTH = LAYOUT.frame_dim + LAYOUT.part_dim
LOOKS = ["top", "skirt", "long", "short", "V", "round", "embroidery", "red", "blue", "high", "low"]
ROTATION, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(WIDTH, WIDTH)))
DIRECTIONS = dict(zip(LOOKS, ROTATION, strict=False))
NOISE = 0.1
FITS = ["Loose", "Slim", "Boxy", "Straight", "Regular"]
SLEEVES = {"long": "long sleeves", "short": "short sleeves"}
NECKLINES = {"V": "a V-neck", "round": "a round neckline"}


def view(*looks, seed=0):
    """Return the features of one photo that shows these looks."""
    noise = NOISE * np.random.default_rng(seed).normal(size=WIDTH)
    return (sum(DIRECTIONS[look] for look in looks) + noise)[None].astype(np.float16)


def other_thing(seed=0):
    """Return the features of a photo that is like no garment."""
    features = np.random.default_rng(seed).normal(size=(1, WIDTH))
    return (features / 2).astype(np.float16)


@dataclass
class Garments:
    folder: Path
    items: list
    detector: Detector


@pytest.fixture(scope="session")
def garments(tmp_path_factory):
    """384 products with their features in a folder, and a detector that is trained on them.

    Only half of the round necklines are mentioned. No picture shows the fit, the hem or the fastening.
    """
    folder = tmp_path_factory.mktemp("garments")
    rng = np.random.default_rng(0)
    tops = product(["top"], SLEEVES, NECKLINES, ["red", "blue"])
    skirts = product(["skirt"], ["high", "low"], ["red", "blue"])
    items = []
    features = {}
    for number, looks in enumerate(32 * [*tops, *skirts]):
        has_embroidery = rng.random() < 0.15
        if looks[0] == "top":
            is_silent = looks[2] == "round" and rng.random() < 0.5
            phrases = [SLEEVES[looks[1]]] if is_silent else [NECKLINES[looks[2]], SLEEVES[looks[1]]]
        else:
            phrases = [f"a {looks[1]} waist"]
        text = f"{looks[0].title()} in jersey with {' and '.join(phrases)}."
        if has_embroidery:
            text += " Embroidery."
        if rng.random() < 0.3:
            text += f" {rng.choice(FITS)} fit, {rng.choice(FITS).lower()} hem."
        if rng.random() < 0.2:
            text += f" Concealed {rng.choice(['hook', 'button'])}."
        aspects = parse_aspects(f"type:{looks[0].title()}|colour:{looks[-1].title()}")
        items.append(Item(str(number), [], aspects, [text], "train"))
        features[str(number)] = view(*looks, *(["embroidery"] if has_embroidery else []), seed=number)

    save_items(folder / "items.jsonl", [*items, *(replace(item, split="val") for item in items[:12])])
    write_store(folder, LAYOUT, list(features), features.get)
    return Garments(folder, items, fit_detector(items, FeatureStore(folder), "en", embed_phrases=lambda _: None))


def train_on_garments(garments, model, folder):
    """Train a built-in model, and return its folder. It has the detector, and reads features but no media."""
    descriptions = [item.descriptions[0] for item in garments.items]
    aspects = [item.aspects for item in garments.items]
    job = TrainingJob(
        spec=ModelSpec.from_settings(model, Variant(), folder).completed(),
        tokenizer=Tokenizer.fit(descriptions, aspects, "en", Text()),
        items=StagedPath(garments.folder / "items.jsonl"),
        features=StagedPath(garments.folder),
        settings=Train(epochs=4, batch_size=16, lr=0.02, precision="float32"),
        model_settings=Model(width=32, dropout=0),
    )
    (folder / "extractor").mkdir()
    save_trained(job, fit(job), folder / "model", folder / "extractor")
    Lexicon.fit([(item.aspects, item.descriptions) for item in garments.items]).save(folder / "model" / LEXICON_FILE)
    garments.detector.save(folder / "model" / DETECTOR_FOLDER)
    return folder / "model"
