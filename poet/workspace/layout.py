"""Where everything lies in a workspace. dvc.yaml names the same paths."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Self

from poet.errors import PoetError
from poet.evaluation.records import Cell, EvaluationRecord, FinishedCell, TrainingRecord
from poet.models.config import TRAINED_ON_FILE, TRAINING_FILE
from poet.models.registry import ModelSpec
from poet.settings import Settings, load_settings
from poet.utils.files import digest, write_text
from poet.utils.storage import Folder, Location, as_location, is_remote, locate, shared_storage


class DatasetPaths:
    def __init__(self, data: Path, name: str) -> None:
        self.raw = data / "raw" / name
        curated, text = data / "curated" / name, data / "text" / name
        self.items, self.about = curated / "items.jsonl", curated / "about.json"
        self.dropped, self.funnel = curated / "dropped.jsonl", curated / "funnel.json"
        self.unmatched = curated / "unmatched_traffic.jsonl"
        self.tokenizer, self.lexicon, self.text_stats = text / "codec.json", text / "lexicon.json", text / "stats.json"
        self.part_media = data / "part_media" / f"{name}.json"
        self.extractor, self.features = data / "extractors" / name, data / "features" / name
        self.failed = self.features / "failed.jsonl"

    def media(self, names: Iterable[str]) -> list[Location]:
        return [locate(self.raw, name) for name in names]


class CellPaths:
    def __init__(self, root: Path, cell: Cell) -> None:
        self.model, scores = root / "models" / str(cell), root / "reports" / "cells" / str(cell)
        self.training, self.trained_on = self.model / TRAINING_FILE, self.model / TRAINED_ON_FILE
        self.metrics, self.evaluation = scores / "metrics.json", scores / "test" / "evaluation.json"
        self.captions, self.counts = scores / "test" / "captions.jsonl", scores / "test" / "counts.npz"
        self.failure = root / ".poet" / "failures" / f"{cell}.txt"


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def find(cls) -> Self | None:
        """The nearest one at or above the current folder."""
        for folder in (Path.cwd(), *Path.cwd().parents):
            if (pipeline := folder / "dvc.yaml").is_file() and b"poet.stages" in pipeline.read_bytes():
                return cls(folder)
        return None

    @classmethod
    def here(cls) -> Self:
        if (workspace := cls.find()) is None:
            raise PoetError("this is not a workspace; make one with `poet init DIR`, and run this inside it")
        return workspace

    @cached_property
    def settings(self) -> Settings:
        return load_settings(self.root / "params.yaml")

    @property
    def private(self) -> Path:
        """What neither git nor DVC keeps: caches, checkpoints and the local services' data."""
        return self.root / ".poet"

    @property
    def feature_cache(self) -> Folder:
        chosen = as_location(named) if (named := os.environ.get("POET_FEATURE_CACHE")) else None
        return Folder(chosen.resolve() if isinstance(chosen, Path) else chosen) if chosen else self._kept("features")

    @property
    def checkpoints(self) -> Folder:
        return self._kept("checkpoints")

    def _kept(self, name: str) -> Folder:
        return storage / name if (storage := shared_storage()) else Folder((self.private / name).resolve())

    def portable(self, place: str) -> str:
        """An absolute path as params.yaml keeps it: from the root if it lies in the workspace, which may move."""
        return str(Path(place).relative_to(self.root)) if Path(place).is_relative_to(self.root) else place

    def resolve(self, place: str) -> str:
        """A path or an address from params.yaml, for use in any folder."""
        return place if is_remote(place) else str(self.root / Path(place).expanduser())

    def digests(self, dataset: str) -> Path:
        (self.private / "digests").mkdir(parents=True, exist_ok=True)
        return self.private / "digests" / f"{dataset}.db"

    @property
    def trial_mark(self) -> Path:
        return self.private / "trial-name"

    @property
    def is_trial(self) -> bool:
        return self.trial_mark.exists()

    @property
    def results(self) -> Path:
        return self.root / "reports" / "results.json"

    @property
    def comparison(self) -> Path:
        return self.root / "reports" / "comparison.json"

    @property
    def report(self) -> Path:
        return self.root / "reports" / "report.html"

    @property
    def ratings(self) -> Path:
        return self.root / "reports" / "ratings"

    def fingerprint(self, name: str) -> Path:
        return self.private / "fingerprints" / name

    def data(self, dataset: str) -> DatasetPaths:
        return DatasetPaths(self.root / "data", dataset)

    def outputs(self, cell: Cell) -> CellPaths:
        return CellPaths(self.root, cell)

    def cells(self) -> list[Cell]:
        matrix = self.settings.matrix
        return [Cell(*cell) for cell in product(matrix.datasets, matrix.models, matrix.seeds)]

    def spec(self, model: str) -> ModelSpec:
        return ModelSpec.from_settings(model, self.settings.models[model], self.root)

    def _mark_of(self, source: str) -> Path:
        return self.private / "own-classes" / digest(source)

    def remember_running(self, spec: ModelSpec) -> None:
        if spec.source is not None:
            write_text(self._mark_of(spec.source), spec.base)

    def has_run(self, source: str | None) -> bool:
        """Whether the workspace has trained a model from this source, or is set to. None is a built-in model."""
        if source is None or self._mark_of(source).exists():
            return True
        files = (self.root / (variant.base or "").rpartition(":")[0] for variant in self.settings.models.values())
        return any(file.is_file() and file.read_text(encoding="utf-8") == source for file in files)


def finished_cells(workspace: Workspace) -> list[FinishedCell]:
    """Scores left over from an earlier training do not count."""
    finished = []
    for cell in workspace.cells():
        paths = workspace.outputs(cell)
        if paths.training.exists() and paths.evaluation.exists():
            training, evaluation = TrainingRecord.load(paths.training), EvaluationRecord.load(paths.evaluation)
            if training.identity == evaluation.identity:
                finished.append(FinishedCell(cell, training, evaluation))
    return finished
