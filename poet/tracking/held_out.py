"""Scores models of any age on the rows that a data set holds out today."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from poet.catalog.items import Item, read_items
from poet.errors import PoetError
from poet.evaluation.records import DatasetInfo
from poet.features.store import FeatureStore
from poet.inference.captioner import Captioner
from poet.inference.scoring import Validation, clip_reader, deciding_rows, validate
from poet.models.config import EXTRACTOR_FOLDER, TRAINED_ON_FILE
from poet.utils.files import read_json
from poet.vision.spec import ExtractorSpec
from poet.workspace.layout import DatasetPaths

UNKNOWN_TRAINING = "has no record of the products that it was trained on, so no row is known to be new to it"


def trained_on(folder: Path, name: str = "it") -> set[str]:
    """Return the hashes of the products that a model was trained on. Raises PoetError if it has no record of them."""
    if not (folder / TRAINED_ON_FILE).exists():
        raise PoetError(f"{name} {UNKNOWN_TRAINING}")
    return set(read_json(folder / TRAINED_ON_FILE))


def unseen_rows(rows: Iterable[Item], seen: set[str], train: Iterable[Item]) -> list[Item]:
    """Return the held-out rows whose id and files are not among the hashes in `seen`.

    Curation lets them share a file with `train` only if it shows no product, as a size chart. Those do not count.
    """
    telling = seen - {mark for item in train for mark in item.identity_hashes()}
    return [item for item in rows if telling.isdisjoint(item.identity_hashes())]


class HeldOut:
    """A data set's rows as they are split today, which need not be as they were when a model was trained."""

    def __init__(self, data: DatasetPaths) -> None:
        self.data = data

    @cached_property
    def info(self) -> DatasetInfo:
        return DatasetInfo.load(self.data.about)

    @cached_property
    def train(self) -> list[Item]:
        return self.split("train")

    def split(self, name: str) -> list[Item]:
        return FeatureStore(self.data.features).split(read_items(self.data.items), name)

    def deciding(self, rows: list[Item]) -> list[Item]:
        """Return the rows less the near-duplicates of training rows, if enough others are left."""
        return deciding_rows(rows, self.train, self.info.language)

    def has_features_for(self, folder: Path) -> bool:
        """Return whether the model in a folder reads the features that the data set has stored."""
        theirs = ExtractorSpec.load(folder / EXTRACTOR_FOLDER)
        return theirs.identity == ExtractorSpec.load(self.data.extractor).identity

    def score(self, captioner: Captioner, rows: Sequence[Item]) -> Validation:
        """Caption and score the rows, from their media if the model reads other features than the stored ones."""
        store = FeatureStore(self.data.features) if self.has_features_for(captioner.folder) else None
        read_clip = clip_reader(captioner, store, self.data.media)
        return validate(captioner, rows, self.train, read_clip, self.info.language)
