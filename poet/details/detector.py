"""The `Detector`, which gives each of a catalogue's details a probability from a product's features and aspects."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from safetensors.numpy import load_file, save_file

from poet.details.probes import Probes
from poet.details.views import ASPECT_WEIGHT, Array, ProductSpace, unit
from poet.details.vocabulary import DetailVocabulary, aspect_name
from poet.features.store import Features
from poet.text.aspects import Aspect
from poet.utils.files import check_format, read_json, write_json

FORMAT = 1
INDEX_FILE = "probes.json"
VOCABULARY_FILE = "vocabulary.json"
WEIGHTS_FILE = "probes.safetensors"


class DetailProbes(NamedTuple):
    """The two questions about a detail."""

    mentioned: Probes  # would the shop's description say it?
    preferred: Probes  # if that names it or a detail that excludes it, is it this one?


@dataclass(frozen=True)
class Detection:
    """The probabilities of one product's details. A detail that the detector cannot see has none."""

    mentioned: dict[str, float]
    preferred: dict[str, float]
    is_familiar: bool
    vector: Array  # of the media alone


@dataclass(frozen=True)
class Detector:
    vocabulary: DetailVocabulary
    space: ProductSpace
    with_aspects: DetailProbes
    without_aspects: DetailProbes
    listed: Probes  # from the media alone: would the seller list this aspect?
    ngrams: frozenset[int]

    def detect(self, features: Features, aspects: Sequence[Aspect] = ()) -> Detection:
        """Return what a product's views, taken together, show. Their order makes no difference."""
        aspect_vector = encode_aspects(aspects, self.vocabulary)
        vector = self.space.embed(self.view_weights(features, aspects) @ features)
        probes = self.with_aspects if aspect_vector.any() else self.without_aspects
        inputs = join_aspects(vector, aspect_vector) if aspect_vector.any() else vector
        is_familiar = self.space.is_familiar(vector)
        return Detection(probes.mentioned(inputs), probes.preferred(inputs), is_familiar, vector)

    def view_weights(self, features: Features, aspects: Sequence[Aspect]) -> Array:
        """Return how much each of a product's views counts."""
        return self.space.view_weights(features, encode_aspects(aspects, self.vocabulary))

    @cached_property
    def typical(self) -> dict[str, float]:
        """For each detail, its probability of being mentioned on products that do mention it."""
        typical: dict[str, float] = {}
        for probes in (self.without_aspects.mentioned, self.with_aspects.mentioned):
            typical.update(zip(probes.names, probes.typical.tolist(), strict=True))
        return typical

    @cached_property
    def kinds(self) -> list[list[str]]:
        """The vocabulary's kinds, with only the details that the detector can tell from their rivals."""
        visible = set(self.with_aspects.preferred.names)
        kinds = ([name for name in kind if name in visible] for kind in self.vocabulary.kinds)
        return [kind for kind in kinds if len(kind) > 1]

    def stated_values(self, text: str) -> dict[str, set[str]]:
        """Return the details that a text states, by their kind. A kind goes by its first detail's name."""
        names = self.vocabulary.names_in(text)
        return {kind[0]: stated for kind in self.kinds if (stated := names.intersection(kind))}

    def save(self, folder: Path) -> None:
        probes = dict(enumerate([*self.with_aspects, *self.without_aspects, self.listed]))
        arrays = asdict(self.space)
        for index, probe in probes.items():
            arrays[f"weights.{index}"] = probe.weights
            arrays[f"typical.{index}"] = probe.typical
        tensors = {name: np.array(array, np.float16, order="C") for name, array in arrays.items()}
        tensors["ngrams"] = np.array(sorted(self.ngrams), np.uint32)
        self.vocabulary.save(folder / VOCABULARY_FILE)
        save_file(tensors, folder / WEIGHTS_FILE)
        write_json(folder / INDEX_FILE, {"format": FORMAT, "probes": [probe.names for probe in probes.values()]})

    @staticmethod
    def is_saved_in(folder: Path) -> bool:
        return (folder / INDEX_FILE).exists()

    @classmethod
    def load(cls, folder: Path) -> Self:
        index = check_format(read_json(folder / INDEX_FILE), FORMAT, folder)
        tensors = load_file(folder / WEIGHTS_FILE)
        ngrams = frozenset(tensors.pop("ngrams").tolist())
        arrays = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
        space = ProductSpace(**{field.name: arrays[field.name] for field in fields(ProductSpace)})
        probes = [
            Probes(names, arrays[f"weights.{position}"], arrays[f"typical.{position}"])
            for position, names in enumerate(index["probes"])
        ]
        vocabulary = DetailVocabulary.load(folder / VOCABULARY_FILE)
        return cls(vocabulary, space, DetailProbes(*probes[:2]), DetailProbes(*probes[2:4]), probes[4], ngrams)


def encode_aspects(aspects: Sequence[Aspect], vocabulary: DetailVocabulary) -> Array:
    """Return which of the vocabulary's aspects a product has, as a unit vector."""
    names = set(map(aspect_name, aspects))
    return unit(np.array([name in names for name in vocabulary.aspects], np.float32))


def join_aspects(vectors: Array, aspect_vectors: Array) -> Array:
    """Return the input of the probes that read the aspects too."""
    return np.concatenate([vectors, ASPECT_WEIGHT**0.5 * aspect_vectors], -1)
