"""The files of a model's folder, and model.json, which describes the model. Nothing here needs torch."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from poet.models.registry import ModelSpec
from poet.settings import Search
from poet.utils.files import check_format, read_json, write_json

FORMAT = 3
CONFIG_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
TOKENIZER_FILE = "codec.json"
LEXICON_FILE = "lexicon.json"
GUARD_FILE = "guard.json"
TRAINING_FILE = "training.json"
TRAINED_ON_FILE = "trained_on.json"
EXTRACTOR_FOLDER = "extractor"
DETECTOR_FOLDER = "detector"
NETWORK_FOLDER = "network"  # a fine-tuned model, in the hub's layout
EXPORT_NAME = "captioner"  # the folder within a registered version's artefacts


@dataclass(frozen=True)
class ModelConfig:
    """The contents of model.json."""

    spec: ModelSpec
    dataset: str
    synthetic: bool
    search: Search = field(default_factory=Search)
    details: dict[str, Any] = field(default_factory=dict)  # the family's own keys, such as a network's sizes
    learned_from_drafts: bool = False  # whether any training text was model-written

    def save(self, folder: Path) -> None:
        common = {
            "format": FORMAT,
            "recipe": asdict(self.spec),
            "dataset": self.dataset,
            "synthetic": self.synthetic,
            "search": self.search.model_dump(),
        }
        if self.learned_from_drafts:
            common["learned_from_drafts"] = True
        write_json(folder / CONFIG_FILE, self.details | common)

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = check_format(read_json(folder / CONFIG_FILE), FORMAT, folder)
        return cls(
            spec=ModelSpec(**stored.pop("recipe")),
            dataset=stored.pop("dataset"),
            synthetic=stored.pop("synthetic"),
            search=Search(**stored.pop("search")),
            learned_from_drafts=stored.pop("learned_from_drafts", False),
            details=stored,
        )
