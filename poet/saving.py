"""Writing a model folder. Apart from the captioner, so that training does not depend on the code that captions."""

import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import save_file

from poet.card import CARD_FILE, CODEC_FILE, EXTRACTOR_FOLDER, WEIGHTS_FILE
from poet.files import checked, read_json, write_json
from poet.models.interface import Sizes
from poet.models.registry import Recipe
from poet.settings import Search
from poet.text.codec import Codec

FORMAT = 2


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
