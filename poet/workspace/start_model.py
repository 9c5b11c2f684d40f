"""The model that training starts from: what a workspace takes over from it, and which products it has seen."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from poet.catalog.curation import LANGUAGE_NAMES
from poet.catalog.items import Item
from poet.errors import PoetError
from poet.evaluation.records import TrainingRecord
from poet.models.config import (
    CONFIG_FILE,
    EXTRACTOR_FOLDER,
    TOKENIZER_FILE,
    TRAINED_ON_FILE,
    TRAINING_FILE,
    ModelConfig,
)
from poet.models.registry import MODELS
from poet.settings import Language
from poet.text.tokenizer import Tokenizer
from poet.utils.files import read_json, write_text
from poet.vision.spec import BACKBONE_FOLDER, SPEC_FILE, ExtractorSpec, bundle_backbone

NEEDED_FILES = (CONFIG_FILE, TOKENIZER_FILE, TRAINING_FILE, TRAINED_ON_FILE, f"{EXTRACTOR_FOLDER}/{SPEC_FILE}")
CODE_FILE = "start_model.py"  # in the workspace, if the model is a user's own


class StartModel:
    """A trained model's folder. Raises PoetError if training cannot start from it. None of its code is run."""

    def __init__(self, folder: Path) -> None:
        for name in NEEDED_FILES:
            if not (folder / name).is_file():
                raise PoetError(f"training can start only from a model that Poet trained, and {folder} has no {name}")
        self.folder = folder
        self.config = ModelConfig.load(folder)
        self.spec = self.config.spec
        self.extractor = ExtractorSpec.load(folder / EXTRACTOR_FOLDER)
        self.language = Tokenizer.load(folder / TOKENIZER_FILE).language
        self.marks = set(read_json(folder / TRAINED_ON_FILE))
        if not TrainingRecord.load(folder / TRAINING_FILE).history:
            raise PoetError(f"{self} is a look-up, which has no weights to start from; name a trained model")
        if self.extractor.method == "released":
            raise PoetError(f"{self} was trained on released features, so it cannot read a catalogue's media")
        if self.spec.source is None and self.spec.base not in MODELS:
            raise PoetError(f"this release has no model named {self.spec.base}; upgrade Poet")

    def __str__(self) -> str:
        return f"{self.config.dataset}/{self.spec.name}"

    def require_language(self, language: Language) -> None:
        if language != self.language:
            raise PoetError(
                f"training cannot start from {self}, which writes {LANGUAGE_NAMES[self.language]}, "
                f"as the texts to learn are in {LANGUAGE_NAMES[language]}"
            )

    def feature_settings(self) -> dict[str, dict[str, Any]]:
        """Return the settings that its extractor was made with, by section and key."""
        spec = self.extractor
        if not spec.backbone:
            return {}
        vision = {"backbone": spec.backbone, "revision": spec.revision or "main", "size": spec.size}
        parts = {"method": spec.method, "temperature": spec.temperature}
        if spec.method == "discovered":
            parts["count"] = spec.parts
        return {"vision": vision | {"frames": spec.frames, "distinct_frames": spec.distinct_frames}, "parts": parts}

    def model_settings(self) -> dict[str, Any]:
        """Return the keys of the section `model` that its weights fix."""
        sizes = self.config.details.get("sizes")
        return {"width": sizes["width"]} if sizes else {}

    def entry(self) -> dict[str, Any]:
        """Return the entry under `models` that builds the same network."""
        base = self.spec.base
        if self.spec.source is not None:
            base = f"{CODE_FILE}:{base.rpartition(':')[2]}"
        return {"base": base, **self.spec.options}

    def copy_to(self, target: Path, root: Path) -> None:
        """Copy the folder, and write any code of the user's into the workspace at `root`.

        A hub's backbone is left out, as every cell would carry a copy. Any other is taken in, as its folder may go.
        """
        backbone = self.folder / EXTRACTOR_FOLDER / BACKBONE_FOLDER

        def left_out(folder: str, _names: list[str]) -> list[str]:
            return [backbone.name] if Path(folder) == backbone.parent else []

        shutil.copytree(self.folder, target, ignore=left_out, copy_function=shutil.copyfile)
        if self.extractor.backbone and not self.extractor.revision:
            bundle_backbone(self.folder / EXTRACTOR_FOLDER, target / EXTRACTOR_FOLDER)
        if self.spec.source is not None:
            write_text(root / CODE_FILE, self.spec.source)

    def has_seen(self, item: Item) -> bool:
        """Whether it was trained on one of the item's files. An id says less, as shops number their products alike."""
        _, *files = item.identity_hashes()
        return not self.marks.isdisjoint(files)

    def overlap_notes(self, items: Iterable[Item]) -> list[str]:
        """Return a warning for the validation and test items that it was trained on, or may have been."""
        known = [item for item in items if item.split != "train" and not self.marks.isdisjoint(item.identity_hashes())]
        by_file = sum(map(self.has_seen, known))
        notes = []
        if by_file:
            notes.append(f"{self} was trained on {by_file:,} of the validation and test items, so scores will flatter.")
        if by_id := len(known) - by_file:
            notes.append(
                f"{self} was trained on products with the ids of {by_id:,} validation and test items. "
                "If those are the same products, scores will flatter."
            )
        return notes

    def inherited_marks(self, items: Iterable[Item]) -> set[str]:
        """Return the hashes of what it was trained on, less the ids that name other products among these items."""
        return self.marks - {item.identity_hashes()[0] for item in items if not self.has_seen(item)}
