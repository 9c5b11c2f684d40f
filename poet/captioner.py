"""A saved model: media and aspects in, captions out."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load_file

from poet.card import (
    CODEC_FILE,
    EXPORT_NAME,
    EXTRACTOR_FOLDER,
    GUARD_FILE,
    LEXICON_FILE,
    SYNTHETIC_NOTE,
    WEIGHTS_FILE,
    Usage,
    model_folder,
    note_on,
)
from poet.errors import PoetError
from poet.features.released import REFUSAL, read_released
from poet.features.store import Layout, Rows
from poet.files import checked, read_json, write_json
from poet.hardware import best_device
from poet.models.composing import Brief, compose
from poet.models.interface import CaptionModel
from poet.models.writing import write_captions
from poet.orders import NOTHING_LEFT, ONE, Answer, Clip, Media, Order, OrderTaker
from poet.saving import Card
from poet.settings import Guard, Search
from poet.storage import Location
from poet.text.aspects import Aspect, parse_aspects
from poet.text.codec import Codec
from poet.text.lexicon import Lexicon, property_judge
from poet.text.rules import Rules
from poet.vision.extractor import Extractor
from poet.vision.hub import bundle_backbone
from poet.vision.spec import BACKBONE_FOLDER, ExtractorSpec

# Each registered model holds a script that imports these from here.
__all__ = ["NOTHING_LEFT", "SYNTHETIC_NOTE", "Captioner", "Order", "export_model"]

TRUST_VARIABLE = "POET_TRUST_CODE"
GUARD_FORMAT = 1


class Captioner(OrderTaker):
    def __init__(self, folder: Path, device: str | torch.device | None = None, usage: Usage | None = None) -> None:
        usage = usage or Usage()
        self.folder = folder = model_folder(folder)
        self.card = Card.load(folder)
        if self.card.recipe.source is not None and not (usage.trust_code or os.environ.get(TRUST_VARIABLE) == "1"):
            raise PoetError(
                f"this model holds the Python code of {self.card.recipe.base}, which loading would run. Read it in "
                f"model.json; if you trust it, pass --trust-code (trust_code=True) or set {TRUST_VARIABLE}=1"
            )
        self.codec = Codec.load(folder / CODEC_FILE)
        self.search = usage.search or self.card.search
        self.shop_words = usage.guard or _stored_guard(folder)
        self.note = note_on(folder)
        self.model: CaptionModel = self.card.recipe.build(self.card.sizes)
        self.model.load_state_dict(load_file(folder / WEIGHTS_FILE))
        self.model.temperature = self.card.temperature
        self.model.to(best_device(device)).eval()

    @cached_property
    def spec(self) -> ExtractorSpec:
        return ExtractorSpec.load(self.folder / EXTRACTOR_FOLDER)

    @cached_property
    def extractor(self) -> Extractor:
        if self.spec.method == "released":
            raise PoetError(REFUSAL)
        return Extractor(self.folder / EXTRACTOR_FOLDER, self.model.device)

    @cached_property
    def lexicon(self) -> Lexicon:
        """A model from before the guard knows only its aspects' names."""
        if (self.folder / LEXICON_FILE).exists():
            return Lexicon.load(self.folder / LEXICON_FILE)
        return Lexicon.of_aspects(parse_aspects(self.codec.aspects))

    def warmed(self) -> Self:
        """With all that loads on demand loaded, and a fault in it raised."""
        blank = np.zeros((1, self.spec.dim + self.spec.parts * self.spec.part_dim), np.float16)
        if self.spec.method != "released":
            _ = self.extractor
        self.answer([Order(blank, parse_aspects("a:b"), ONE)])
        return self

    def _read(self, places: Sequence[Location]) -> Clip:
        if self.spec.method == "released":
            return read_released(places, Layout.of(self.spec))[0]
        return self.extractor.read(places, self.card.sizes.frames)

    def features(self, media: Media) -> Rows:
        return self._encoded([self.read(media)])[0]

    def _encoded(self, clips: Sequence[Clip]) -> list[Rows]:
        raw = [clip for clip in clips if isinstance(clip, list)]
        encoded = iter(self.extractor.encode(raw) if raw else ())
        return [next(encoded) if isinstance(clip, list) else clip for clip in clips]

    def answer(self, orders: Sequence[Order]) -> list[Answer]:
        """In float32, where a caption does not change with its neighbours in the batch as it can in bf16."""
        codec, features = self.codec, self._encoded([order.clip for order in orders])
        briefs = [Brief(rows, order.aspects, self._rules(order)) for rows, order in zip(features, orders, strict=True)]
        composed = compose(self.model, codec, briefs, self.search)
        return [
            Answer(list(map(codec.spell, tokens)), tokens, rows)
            for tokens, rows in zip(composed, features, strict=True)
        ]

    def _rules(self, order: Order) -> Rules:
        wishes = order.wishes.with_words(self.shop_words)
        if not wishes.guard:
            return Rules(wishes, self.codec.spell)
        # A model that was trained without aspects describes what it sees, and nothing can support a material.
        judge = self.lexicon.judge(order.aspects) if len(self.codec.aspects) > 1 else property_judge(order.aspects)
        full_stop = self.lexicon.full_stop if self.codec.keep_stop_words else ""
        return Rules(wishes, self.codec.spell, judge, full_stop)

    def write(self, features: Sequence[Rows], aspects: Sequence[Sequence[Aspect]]) -> list[str]:
        """The model's own best captions, under no rules: what experiments score."""
        encoded = [self.codec.encode_aspects(item) for item in aspects]
        return write_captions(self.model, self.codec, features, encoded, self.search)

    def unused(self, aspects: Sequence[Aspect]) -> list[str]:
        known = self.codec.known(aspects)
        if self.model.reads_aspect_words:
            known = [aspect for aspect in self.codec.spelled_out(aspects) if aspect in known]
        return [str(aspect) for aspect in aspects if aspect not in known]


def _stored_guard(folder: Path) -> Guard:
    file = folder / GUARD_FILE
    return Guard(**checked(read_json(file), GUARD_FORMAT, file)) if file.exists() else Guard()


def export_model(source: Path, into: Path, search: Search | None, guard: Guard) -> Path:
    """A copy that carries its backbone and the shop's word lists, and writes with the settings it was scored with."""
    target = into / EXPORT_NAME
    shutil.copytree(source, target, copy_function=shutil.copyfile)
    extractor = target / EXTRACTOR_FOLDER
    if ExtractorSpec.load(extractor).backbone and not (extractor / BACKBONE_FOLDER).exists():
        bundle_backbone(source / EXTRACTOR_FOLDER, extractor)
    card = Card.load(source)
    replace(card, search=search or card.search).save(target)
    write_json(target / GUARD_FILE, {"format": GUARD_FORMAT, **guard.model_dump()})
    return target
