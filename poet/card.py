"""The names in a model folder, for those who need no torch to look into one."""

from pathlib import Path

from poet.errors import PoetError

CARD_FILE, WEIGHTS_FILE, CODEC_FILE, EXTRACTOR_FOLDER = ("model.json", "weights.safetensors", "codec.json", "extractor")
LEXICON_FILE = "lexicon.json"
EXPORT_NAME = "captioner"
SYNTHETIC_NOTE = "This model was trained on synthetic, rendered videos; do not trust it on real products."


def model_folder(folder: Path) -> Path:
    if (folder / "MLmodel").exists():  # as MLflow hands out a registered model
        folder = folder / "artifacts" / EXPORT_NAME
    if not (folder / CARD_FILE).is_file():
        raise PoetError(f"{folder} is not a model folder: it has no {CARD_FILE}")
    return folder
