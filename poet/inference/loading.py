"""`load_captioner`, the one way from a model's folder to a `Captioner`.

This is the only file that tells a model that Poet trained from one that came from the hub, or lives on a chat server.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from poet.errors import PoetError
from poet.inference.captioner import PRETRAINED_NOTE, Captioner, LoadOptions
from poet.inference.notes import training_note
from poet.models.config import CONFIG_FILE, EXPORT_NAME, NETWORK_FOLDER, TOKENIZER_FILE, ModelConfig
from poet.models.registry import is_chat_name
from poet.utils.files import read_json
from poet.utils.hub import find_writer, hub_snapshot

TRUST_VARIABLE = "POET_TRUST_CODE"
HUB_CONFIG_FILE = "config.json"
NO_WRITER = "is not a vision-language model that writes text; a model such as SigLIP or CLIP is for vision.backbone"


@dataclass(frozen=True)
class ModelInfo:
    """What can be said of a model without loading it."""

    folder: Path
    note: str
    source: str | None = None  # the user's Python file that loading would run
    uses_every_core: bool = False  # so that more copies on one machine would only take memory
    is_remote: bool = False  # a chat server writes for it


def load_captioner(folder: Path, options: LoadOptions | None = None) -> Captioner:
    """Load the model in a folder, of whichever kind it is. Raises PoetError if it holds none."""
    options = options or LoadOptions()
    return captioner_class(folder, options)(inspect_model(folder).folder, options)


def captioner_class(folder: Path, options: LoadOptions) -> type[Captioner]:
    """Return the class that loads a folder. Raises PoetError if that would run source that is not trusted."""
    if _is_hub_model(folder):
        from poet.inference.pretrained import PretrainedCaptioner

        return PretrainedCaptioner

    folder = _trained_model_folder(folder)
    spec = ModelConfig.load(folder).spec
    if is_chat_name(spec.base) and not (folder / TOKENIZER_FILE).exists():  # it has learned no shop
        from poet.inference.chat import ChatCaptioner

        return ChatCaptioner

    is_trusted = options.trust_code or os.environ.get(TRUST_VARIABLE) == "1"
    if spec.source is not None and not is_trusted:
        raise PoetError(
            f"this model holds the Python code of {spec.base}, which loading would run. Read it in "
            f"{CONFIG_FILE}; if you trust it, pass --trust-code (trust_code=True) or set {TRUST_VARIABLE}=1"
        )
    return spec.family().captioner_class()


def inspect_model(folder: Path) -> ModelInfo:
    """Describe the model in a folder. Raises PoetError if it holds none."""
    if _is_hub_model(folder):
        return ModelInfo(folder, PRETRAINED_NOTE, uses_every_core=True)
    folder = _trained_model_folder(folder)
    config = ModelConfig.load(folder)
    if is_chat_name(config.spec.base):
        return ModelInfo(folder, training_note(config) or PRETRAINED_NOTE, is_remote=True)
    is_large = (folder / NETWORK_FOLDER).exists()
    return ModelInfo(folder, training_note(config), config.spec.source, uses_every_core=is_large)


def is_hub_name(name: str) -> bool:
    """Whether a name is OWNER/MODEL. If OWNER is a folder here, the name is a path, even a mistyped one."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII)) and not Path(name).parent.exists()


def download_from_hub(name: str) -> Path:
    """Return the cache folder of a vision-language model. Its kind is checked before gigabytes are fetched."""
    config_only = hub_snapshot(name, "main", [HUB_CONFIG_FILE], [HUB_CONFIG_FILE])
    if not _is_hub_model(config_only):
        raise PoetError(f"{name} {NO_WRITER}")
    return find_writer(name)


def _is_hub_model(folder: Path) -> bool:
    """Whether a folder holds a model in the hub's layout that writes about pictures, which SigLIP and CLIP do not."""
    config_file = folder / HUB_CONFIG_FILE
    config = read_json(config_file) if config_file.is_file() else {}
    if "vision_config" not in config:
        return False

    from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

    return config.get("model_type") in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES


def _trained_model_folder(folder: Path) -> Path:
    if (folder / "MLmodel").exists():  # as MLflow hands out a registered version
        folder = folder / "artifacts" / EXPORT_NAME
    if (folder / CONFIG_FILE).is_file():
        return folder
    if (folder / HUB_CONFIG_FILE).is_file():
        raise PoetError(f"{folder} {NO_WRITER}")
    raise PoetError(f"{folder} is not a model folder: it has no {CONFIG_FILE}")
