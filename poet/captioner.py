"""A saved model: media and aspects in, captions out."""

import logging
import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from poet.card import (
    CARD_FILE,
    CODEC_FILE,
    EXPORT_NAME,
    EXTRACTOR_FOLDER,
    LEXICON_FILE,
    SYNTHETIC_NOTE,
    WEIGHTS_FILE,
    model_folder,
)
from poet.errors import PoetError
from poet.features.released import REFUSAL, read_released
from poet.features.store import Layout, Rows
from poet.files import checked, read_json, write_json
from poet.hardware import best_device
from poet.models.composing import Brief, compose
from poet.models.interface import CaptionModel, Sizes
from poet.models.registry import Recipe
from poet.models.writing import write_captions
from poet.settings import Search
from poet.storage import as_location
from poet.text.aspects import Aspect, parse_aspects
from poet.text.claims import Lexicon
from poet.text.codec import Codec
from poet.text.flaws import hangs, repeats
from poet.text.rules import Rules, Wishes
from poet.vision.extractor import Extractor
from poet.vision.hub import bundle_backbone
from poet.vision.spec import ExtractorSpec
from poet.vision.video import Picture

FORMAT = 2

Media = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Clip = list[Picture] | Rows  # frames, or features that are ready
NOTHING_LEFT = "the guard, the banned words and the length limit leave no caption"
ONE, THREE = Wishes(), Wishes(candidates=3)
log = logging.getLogger("poet")


class Order(NamedTuple):
    clip: Clip
    aspects: Sequence[Aspect]
    wishes: Wishes


class Answer(NamedTuple):
    captions: list[str]
    tokens: list[list[str]]
    features: Rows


@dataclass(frozen=True)
class Card:
    """What a model folder says about its weights."""

    recipe: Recipe
    sizes: Sizes
    dataset: str
    synthetic: bool
    search: Search
    temperature: float = 1.0  # at which reinforcement trained it; format 1 has none

    def save(self, folder: Path) -> None:
        write_json(folder / CARD_FILE, {"format": FORMAT, **asdict(self), "search": self.search.model_dump()})

    @classmethod
    def load(cls, folder: Path) -> Self:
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
        folder = model_folder(folder)
        self.folder, self.card, self.codec = folder, Card.load(folder), Codec.load(folder / CODEC_FILE)
        self.search, self._is_warm = self.card.search, False
        self.model: CaptionModel = self.card.recipe.build(self.card.sizes)
        self.model.load_state_dict(load_file(folder / WEIGHTS_FILE))
        self.model.temperature = self.card.temperature
        self.model.to(device or best_device()).eval()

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
        if not self._is_warm:
            self._is_warm = bool(self.answer([Order(blank, parse_aspects("a:b"), ONE)]))
        return self

    def caption(
        self,
        media: Media,
        aspects: Any = None,
        *,
        banned: Sequence[str] = (),
        max_length: int | None = None,
        guard: bool = True,
    ) -> str:
        """`media` is a video, a photo or a list of photos; `aspects` is written as in a catalogue."""
        return self.candidates(media, aspects, Wishes(1, banned, max_length, guard))[0]

    def candidates(self, media: Media, aspects: Any = None, wishes: Wishes = THREE) -> list[str]:
        """The best first."""
        return self.answered(media, aspects, wishes)[1].captions

    def answered(self, media: Media, aspects: Any, wishes: Wishes = ONE) -> tuple[Order, Answer]:
        parsed = parse_aspects(aspects)
        order = Order(self.read(media), parsed, wishes)
        if self.card.synthetic:
            log.warning(SYNTHETIC_NOTE)
        if unused := self.unused(parsed):
            log.warning("Aspects that the model has not learned, or past its limit: %s", " | ".join(unused))
        if not (answer := self.answer([order])[0]).captions:
            raise PoetError(NOTHING_LEFT)
        return order, answer

    def read(self, media: Media) -> Clip:
        places = list(map(as_location, [media] if isinstance(media, str | os.PathLike) else media))
        if not places:
            raise PoetError("there is no media to caption")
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
        briefs = [
            Brief(rows, codec.encode_aspects(order.aspects), self._rules(order))
            for rows, order in zip(features, orders, strict=True)
        ]
        composed = compose(self.model, codec, briefs, self.search)
        return [
            Answer(list(map(codec.spell, tokens)), tokens, rows)
            for tokens, rows in zip(composed, features, strict=True)
        ]

    def _rules(self, order: Order) -> Rules:
        if not order.wishes.guard:
            return Rules(order.wishes, self.codec.spell)
        # A model that was trained without aspects describes what it sees, and nothing can support that.
        claims = [self.lexicon.judge(order.aspects)] if len(self.codec.aspects) > 1 else []
        return Rules(
            order.wishes,
            self.codec.spell,
            [*claims, repeats, hangs],
            self.lexicon.full_stop * self.codec.keep_stop_words,
        )

    def write(self, features: Sequence[Rows], aspects: Sequence[Sequence[Aspect]]) -> list[str]:
        """The model's own best captions, under no rules: what experiments score."""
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
