"""Which models `poet init` picks for a catalogue, why, and how long `dvc repro` will take with them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import PurePosixPath
from typing import Any

from poet.catalog.curation import LANGUAGE_NAMES, PRODUCTS_TO_LEARN_FROM
from poet.catalog.items import Item
from poet.catalog.media_finder import VIDEO_SUFFIXES
from poet.errors import PoetError
from poet.models.registry import DEFAULT_WRITERS
from poet.settings import Language, Vision
from poet.utils.hub import hub_snapshot

LOOK_UPS = ("adapted", "nearest")
DISTINCT_FRAMES = 4  # of each video
MIN_ITEMS_FOR_WRITER = 20
MAX_ITEMS_FOR_THREE_EPOCHS = 200

# The estimate of time. Each cost is in floating-point operations at the rate of a large matrix product.
COST_OF_FRAME = 50e9
COST_OF_ITEM = 22e9  # to train and score poet-plus
COST_OF_TOKEN_PER_PARAMETER = 8  # to fine-tune on it. A caption costs about as much as learning one
SECONDS_FOR_STAGES = 150
CHARACTERS_PER_TOKEN: dict[Language, float] = {"en": 4, "zh": 1.4}


@dataclass(frozen=True)
class Column:
    """The texts that one data set learns from."""

    items: Sequence[Item]  # each with its split
    language: Language

    @property
    def training_items(self) -> int:
        return sum(item.split == "train" for item in self.items)


@dataclass(frozen=True)
class ModelChoice:
    models: list[str]
    notes: list[str]
    entries: dict[str, dict[str, Any]] = field(default_factory=dict)  # for `models` in params.yaml


def choose_models(columns: Sequence[Column]) -> ModelChoice:
    """Pick a writer by the first column's size and language, and the look-ups that it must beat."""
    count = columns[0].training_items
    if count >= PRODUCTS_TO_LEARN_FROM:
        reason = "With this many, `poet-plus` learns the shop's language itself, and it is the fastest writer."
        return _choice("poet-plus", reason, columns, cost=COST_OF_ITEM * sum(len(own.items) for own in columns))
    if count < MIN_ITEMS_FOR_WRITER:
        return _choice(None, f"A writer needs at least {MIN_ITEMS_FOR_WRITER} products to train on.", columns)
    for language in sorted({column.language for column in columns}):
        if obstacle := _why_no_writer(language):
            advice = "Once that is mended, add `poet-writer` to matrix.models in params.yaml."
            return _choice(None, f"{obstacle} {advice}", columns)

    epochs = 3 if count <= MAX_ITEMS_FOR_THREE_EPOCHS else 2
    writer = DEFAULT_WRITERS[columns[0].language].name
    reason = f"`poet-writer` brings the language of {writer}, and learns the shop's voice in {epochs} epochs."
    cost = sum(_writer_cost(column, epochs) for column in columns)
    entry = {"pretrained": "auto", "train": {"epochs": epochs}}
    return _choice("poet-writer", reason, columns, cost, {"poet-writer": entry})


def _choice(
    writer: str | None,
    reason: str,
    columns: Sequence[Column],
    cost: float = 0,
    entries: dict[str, dict[str, Any]] | None = None,
) -> ModelChoice:
    from poet.utils.devices import operations_per_second

    models = [writer, *LOOK_UPS] if writer else list(LOOK_UPS)
    frames = sum(map(_frame_count, columns[0].items))
    seconds = SECONDS_FOR_STAGES * len(columns) + (cost + COST_OF_FRAME * frames) / operations_per_second()
    estimate = f"On this machine, `dvc repro` should take about {_duration(seconds)}, and any downloads."
    return ModelChoice(models, [f"The models are {', '.join(models)}. {reason}", estimate], entries or {})


def _why_no_writer(language: Language) -> str:
    """Return what keeps the language's default writer from being fine-tuned here, or "" if nothing does."""
    name = DEFAULT_WRITERS[language].name
    if not find_spec("peft"):
        return "`poet-writer` is left out, as it needs an extra; in a clone of Poet, run: pip install '.[writer]'."
    try:
        hub_snapshot(name, "main", wanted=["config.json"], needed=["config.json"])
    except PoetError:
        return f"`poet-writer` is left out, as the hub does not give {name}, its model for {LANGUAGE_NAMES[language]}."
    return ""


def _writer_cost(column: Column, epochs: int) -> float:
    """A prompt holds the aspects and one example. Held-out items are captioned without the guard and with it."""
    characters = 0
    for item in column.items:
        length = 2 * len(item.descriptions[0]) + sum(len(str(aspect)) for aspect in item.aspects)
        characters += length * (epochs * len(item.descriptions) if item.split == "train" else 2)
    tokens = characters / CHARACTERS_PER_TOKEN[column.language]
    return COST_OF_TOKEN_PER_PARAMETER * DEFAULT_WRITERS[column.language].parameters * tokens


def _frame_count(item: Item) -> int:
    is_video = (PurePosixPath(name).suffix.lower() in VIDEO_SUFFIXES for name in item.media)
    return min(Vision().frames, sum(DISTINCT_FRAMES if video else 1 for video in is_video))


def _duration(seconds: float) -> str:
    minutes = math.ceil(seconds / 60)
    return f"{minutes} minutes" if minutes < 120 else f"{minutes / 60:,.0f} hours"
