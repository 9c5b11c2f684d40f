"""The names in a model folder, for those who need no torch to look into one."""

from dataclasses import dataclass
from pathlib import Path

from poet.errors import PoetError
from poet.files import read_json
from poet.settings import Guard, Search

CARD_FILE, WEIGHTS_FILE, CODEC_FILE, EXTRACTOR_FOLDER = ("model.json", "weights.safetensors", "codec.json", "extractor")
LEXICON_FILE = "lexicon.json"
GUARD_FILE = "guard.json"
HUB_CONFIG_FILE = "config.json"
EXPORT_NAME = "captioner"
SYNTHETIC_NOTE = "This model was trained on synthetic, rendered videos; do not trust it on real products."
NO_WRITER = "is not a vision-language model that writes text; a model such as SigLIP or CLIP is for vision.backbone"
PRETRAINED_NOTE = "A draft by a general model that has not learned this shop; correct it before it is used."


@dataclass(frozen=True)
class Usage:
    """How a model is to be used. What is None stays as its folder has it."""

    search: Search | None = None
    guard: Guard | None = None  # the shop's own banned and allowed words
    trust_code: bool = False  # whether a class that the folder holds as source may run


def is_pretrained(folder: Path) -> bool:
    """Whether it holds a model in the hub's layout that writes about pictures, which SigLIP and CLIP do not."""
    config = read_json(folder / HUB_CONFIG_FILE) if (folder / HUB_CONFIG_FILE).is_file() else {}
    if "vision_config" not in config:
        return False
    from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

    return config.get("model_type") in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES


def note_on(folder: Path) -> str:
    """What a reader of this model's captions should know, if anything."""
    return PRETRAINED_NOTE if is_pretrained(folder) else SYNTHETIC_NOTE * read_json(folder / CARD_FILE)["synthetic"]


def model_folder(folder: Path) -> Path:
    if (folder / "MLmodel").exists():  # as MLflow hands out a registered model
        folder = folder / "artifacts" / EXPORT_NAME
    if not (folder / CARD_FILE).is_file():
        if (folder / HUB_CONFIG_FILE).is_file():
            raise PoetError(f"{folder} {NO_WRITER}")
        raise PoetError(f"{folder} is not a model folder: it has no {CARD_FILE}")
    return folder
