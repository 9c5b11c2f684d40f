"""A saved model: media and aspects in, captions out."""

import logging
import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file

from poet.errors import PoetError
from poet.features.released import REFUSAL, read_released
from poet.features.store import Layout, Rows
from poet.files import checked, read_json, write_json
from poet.hardware import best_device
from poet.models.interface import CaptionModel, Sizes
from poet.models.registry import Recipe
from poet.models.writing import write_captions
from poet.settings import Search
from poet.text.aspects import Aspect, parse_aspects
from poet.text.codec import Codec
from poet.vision.extractor import Extractor, bundle_backbone
from poet.vision.spec import ExtractorSpec

FORMAT = 1
CARD_FILE, WEIGHTS_FILE, CODEC_FILE, EXTRACTOR_FOLDER = ("model.json", "weights.safetensors", "codec.json", "extractor")
EXPORT_NAME = "captioner"
SYNTHETIC_NOTE = "This model was trained on synthetic, rendered videos; do not trust it on real products."

Media = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
log = logging.getLogger("poet")


@dataclass(frozen=True)
class Card:
    """What a model folder says about its weights."""

    recipe: Recipe
    sizes: Sizes
    dataset: str
    synthetic: bool
    search: Search

    def save(self, folder: Path) -> None:
        write_json(folder / CARD_FILE, {"format": FORMAT, **asdict(self), "search": self.search.model_dump()})

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not (folder / CARD_FILE).is_file():
            raise PoetError(f"{folder} is not a model folder: it has no {CARD_FILE}")
        stored = checked(read_json(folder / CARD_FILE), FORMAT, folder)
        nested: dict[str, Any] = {"recipe": Recipe, "sizes": Sizes, "search": Search}
        return cls(**stored | {key: kind(**stored[key]) for key, kind in nested.items()})


def save_model(folder: Path, card: Card, weights: dict[str, torch.Tensor], codec: Codec, extractor: Path) -> None:
    shutil.copytree(extractor, folder / EXTRACTOR_FOLDER, copy_function=shutil.copyfile, dirs_exist_ok=True)
    save_file({name: tensor.contiguous() for name, tensor in weights.items()}, folder / WEIGHTS_FILE)
    codec.save(folder / CODEC_FILE)
    card.save(folder)  # last, as it is what makes the folder a model


class Captioner:
    def __init__(self, folder: Path, device: str | torch.device | None = None) -> None:
        if (folder / "MLmodel").exists():  # as MLflow hands out a registered model
            folder = folder / "artifacts" / EXPORT_NAME
        self.folder, self.card, self.codec = folder, Card.load(folder), Codec.load(folder / CODEC_FILE)
        self.search = self.card.search
        self.model: CaptionModel = self.card.recipe.build(self.card.sizes)
        self.model.load_state_dict(load_file(folder / WEIGHTS_FILE))
        self.model.to(device or best_device()).eval()

    @cached_property
    def spec(self) -> ExtractorSpec:
        return ExtractorSpec.load(self.folder / EXTRACTOR_FOLDER)

    @cached_property
    def extractor(self) -> Extractor:
        if self.spec.method == "released":
            raise PoetError(REFUSAL)
        return Extractor(self.folder / EXTRACTOR_FOLDER, self.model.device)

    def caption(self, media: Media, aspects: Any = None) -> str:
        """`media` is a video, a photo or a list of photos; `aspects` is written as in a catalogue."""
        parsed = parse_aspects(aspects)
        features = self.features(media)
        if self.card.synthetic:
            log.warning(SYNTHETIC_NOTE)
        if unused := self.unused(parsed):
            log.warning("Aspects that the model has not learned, or past its limit: %s", " | ".join(unused))
        return self.write([features], [parsed])[0]

    def features(self, media: Media) -> Rows:
        paths = [Path(media)] if isinstance(media, str | os.PathLike) else [Path(path) for path in media]
        if not paths:
            raise PoetError("there is no media to caption")
        if self.spec.method == "released":
            return read_released(paths, Layout.of(self.spec))[0]
        return self.extractor.encode([self.extractor.read(paths, self.card.sizes.frames)])[0]

    def write(self, features: Sequence[Rows], aspects: Sequence[Sequence[Aspect]]) -> list[str]:
        encoded = [self.codec.encode_aspects(item) for item in aspects]
        return write_captions(self.model, self.codec, features, encoded, self.search)

    def unused(self, aspects: Sequence[Aspect]) -> list[str]:
        known = self.codec.known(aspects)
        return [str(aspect) for aspect in aspects if aspect not in known]


def export_model(source: Path, into: Path, search: Search) -> Path:
    """A copy that carries its backbone, and writes with the settings that it was scored with."""
    target = into / EXPORT_NAME
    shutil.copytree(source, target, copy_function=shutil.copyfile)
    if ExtractorSpec.load(target / EXTRACTOR_FOLDER).backbone:
        bundle_backbone(target / EXTRACTOR_FOLDER)
    replace(Card.load(source), search=search).save(target)
    return target
