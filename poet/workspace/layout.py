"""Where everything lies in a workspace. dvc.yaml names the same paths."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, Self

from poet.errors import PoetError
from poet.evaluation.records import Cell, EvaluationRecord, FinishedCell, TrainingRecord
from poet.models.config import CONFIG_FILE, TRAINED_ON_FILE, TRAINING_FILE
from poet.models.registry import ModelSpec
from poet.settings import Settings, load_settings
from poet.utils.files import digest, write_text
from poet.utils.storage import Folder, Location, as_location, is_remote, locate, shared_storage

START_FOLDER = "data/start"  # where `poet init --from` keeps its copy of a model


class DatasetPaths:
    """The files of one data set under data/, in the order in which the stages write them."""

    def __init__(self, data: Path, name: str) -> None:
        self.raw = data / "raw" / name

        curated = data / "curated" / name
        self.items = curated / "items.jsonl"
        self.about = curated / "about.json"
        self.dropped = curated / "dropped.jsonl"
        self.funnel = curated / "funnel.json"
        self.unmatched = curated / "unmatched_traffic.jsonl"

        text = data / "text" / name
        self.tokenizer = text / "codec.json"
        self.lexicon = text / "lexicon.json"
        self.text_stats = text / "stats.json"

        self.part_media = data / "part_media" / f"{name}.json"
        self.extractor = data / "extractors" / name
        self.features = data / "features" / name
        self.failed = self.features / "failed.jsonl"
        self.detector = data / "details" / name

    def media(self, names: Iterable[str]) -> list[Location]:
        """Return where an item's media files are, in the raw folder or on S3."""
        return [locate(self.raw, name) for name in names]


class CellPaths:
    """The files that training and evaluating one cell write."""

    def __init__(self, root: Path, cell: Cell) -> None:
        self.model = root / "models" / str(cell)
        self.training = self.model / TRAINING_FILE
        self.trained_on = self.model / TRAINED_ON_FILE

        scores = root / "reports" / "cells" / str(cell)
        self.metrics = scores / "metrics.json"
        self.evaluation = scores / "test" / "evaluation.json"
        self.captions = scores / "test" / "captions.jsonl"
        self.guarded = scores / "test" / "guarded.jsonl"  # apart, because ratings hold a hash of captions.jsonl
        self.counts = scores / "test" / "counts.npz"

        self.failure = root / ".poet" / "failures" / f"{cell}.txt"


@dataclass(frozen=True)
class Workspace:
    """A folder with params.yaml, dvc.yaml and everything that they produce."""

    root: Path
    changes: Mapping[str, Any] = field(default_factory=dict, hash=False)  # to its settings, by dotted key; never saved

    @classmethod
    def find(cls) -> Self | None:
        """Return the nearest workspace at or above the current folder, or None."""
        for folder in (Path.cwd(), *Path.cwd().parents):
            pipeline = folder / "dvc.yaml"
            if pipeline.is_file() and b"poet.stages" in pipeline.read_bytes():
                return cls(folder)
        return None

    @classmethod
    def here(cls) -> Self:
        """Return the nearest workspace at or above the current folder. Raises PoetError if there is none."""
        workspace = cls.find()
        if workspace is None:
            raise PoetError("this is not a workspace; make one with `poet init DIR`, and run this inside it")
        return workspace

    @cached_property
    def settings(self) -> Settings:
        """The validated contents of params.yaml, read once."""
        return load_settings(self.root / "params.yaml", self.changes)

    @property
    def private(self) -> Path:
        """The folder for what neither git nor DVC keeps: caches, checkpoints and the local services' data."""
        return self.root / ".poet"

    @property
    def feature_cache(self) -> Folder:
        """The folder that POET_FEATURE_CACHE names, or else one in the shared storage or the workspace."""
        chosen = os.environ.get("POET_FEATURE_CACHE")
        if not chosen:
            return self._storage_folder("features")
        location = as_location(chosen)
        return Folder(location.resolve() if isinstance(location, Path) else location)

    @property
    def checkpoints(self) -> Folder:
        return self._storage_folder("checkpoints")

    @property
    def start_model(self) -> Path | None:
        """The folder of the model that training starts from, if any. Raises PoetError if it is not there."""
        if not self.settings.start_from:
            return None
        folder = Path(self.resolve(self.settings.start_from))
        if not (folder / CONFIG_FILE).is_file():
            raise PoetError(f"start_from: {self.settings.start_from} holds no model; in a clone, run `dvc pull`")
        return folder

    @property
    def trial_mark(self) -> Path:
        """The file that holds a trial's name. It exists only in the copy that a trial runs in."""
        return self.private / "trial-name"

    @property
    def trial_baseline(self) -> Path:
        """In a trial's copy, params.yaml as it was before the trial changed it."""
        return self.private / "baseline.yaml"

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
    def curves(self) -> Path:
        return self.root / "reports" / "curves"

    @property
    def ratings(self) -> Path:
        return self.root / "reports" / "ratings"

    def fingerprint(self, name: str) -> Path:
        """Return the fingerprint file of a stage, or of a model if `name` is train/MODEL."""
        return self.private / "fingerprints" / name

    def digests(self, dataset: str) -> Path:
        """Return the database that caches the hashes of a data set's media, and make its folder."""
        folder = self.private / "digests"
        folder.mkdir(parents=True, exist_ok=True)
        return folder / f"{dataset}.db"

    def data(self, dataset: str) -> DatasetPaths:
        return DatasetPaths(self.root / "data", dataset)

    def outputs(self, cell: Cell) -> CellPaths:
        return CellPaths(self.root, cell)

    def cells(self) -> list[Cell]:
        """Return every combination of the matrix's data sets, models and seeds."""
        matrix = self.settings.matrix
        return [Cell(*cell) for cell in product(matrix.datasets, matrix.models, matrix.seeds)]

    def spec(self, model: str) -> ModelSpec:
        """Return the spec of an entry under `models`. Raises PoetError if its base does not exist."""
        return ModelSpec.from_settings(model, self.settings.models[model], self.root)

    def portable(self, place: str) -> str:
        """Return an absolute path as params.yaml keeps it: relative if it lies in the workspace, which may move."""
        path = Path(place)
        return str(path.relative_to(self.root)) if path.is_relative_to(self.root) else place

    def resolve(self, place: str) -> str:
        """Return a path or an address from params.yaml in a form that holds in any folder."""
        return place if is_remote(place) else str(self.root / Path(place).expanduser())

    def record_trusted_source(self, spec: ModelSpec) -> None:
        """Record that the workspace has run a user's model file, so that `trusts_source` accepts it from now on."""
        if spec.source is not None:
            write_text(self._trust_mark(spec.source), spec.base)

    def trusts_source(self, source: str | None) -> bool:
        """Whether the workspace has trained a model from this source, or is set to. None is a built-in model."""
        if source is None or self._trust_mark(source).exists():
            return True
        for variant in self.settings.models.values():
            file = self.root / (variant.base or "").rpartition(":")[0]
            if file.is_file() and file.read_text(encoding="utf-8") == source:
                return True
        return False

    def _trust_mark(self, source: str) -> Path:
        return self.private / "own-classes" / digest(source)

    def _storage_folder(self, name: str) -> Folder:
        storage = shared_storage()
        return storage / name if storage else Folder((self.private / name).resolve())


def finished_cells(workspace: Workspace) -> list[FinishedCell]:
    """Return the cells that are trained and evaluated. Scores left over from an earlier training do not count."""
    finished = []
    for cell in workspace.cells():
        paths = workspace.outputs(cell)
        if not (paths.training.exists() and paths.evaluation.exists()):
            continue
        training = TrainingRecord.load(paths.training)
        evaluation = EvaluationRecord.load(paths.evaluation)
        if training.identity == evaluation.identity:
            finished.append(FinishedCell(cell, training, evaluation))
    return finished
