"""Carries a trained `CaptionModel`'s weights over to a new one whose vocabularies differ."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor

from poet.models.config import TOKENIZER_FILE, WEIGHTS_FILE, ModelConfig
from poet.models.interface import CaptionModel, Sizes
from poet.text.terms import canonical_key, normalise
from poet.text.tokenizer import Tokenizer


class SharedRows(NamedTuple):
    """The entries that two vocabularies share, as their ids in each."""

    new: list[int]
    old: list[int]


class Transfer:
    """The weights that the model in the folder `source` offers to a network that `build` makes from `Sizes`.

    The source's own code is never run. Its network counts as the same if its weights have the same names and shapes.
    """

    def __init__(
        self, source: Path, build: Callable[[Sizes], CaptionModel], sizes: Sizes, tokenizer: Tokenizer
    ) -> None:
        self.build = build
        self.sizes = sizes
        self.old_sizes = ModelConfig.load(source).details.get("sizes", {})  # another family has none
        self.old_weights = load_file(source / WEIGHTS_FILE) if self.old_sizes else {}

        old_tokenizer = Tokenizer.load(source / TOKENIZER_FILE)
        frames = list(range(min(sizes.frames, self.old_sizes.get("frames", 0))))
        self.shared = {  # by the field of `Sizes` that counts them
            "words": match(tokenizer.words, old_tokenizer.words, str.lower),
            "aspects": match(tokenizer.aspects, old_tokenizer.aspects, _aspect_meaning),
            "aspect_keys": match(tokenizer.aspect_keys, old_tokenizer.aspect_keys, canonical_key),
            "frames": SharedRows(frames, frames),
        }

    def fits(self) -> bool:
        """Whether the source has this network, apart from the sizes of its vocabularies and its number of frames."""
        if not self.old_weights:
            return False
        twin = self.build(replace(self.sizes, **{field: self.old_sizes[field] for field in self.shared}))
        wanted = _shapes(twin)
        stored = {name: weight.shape for name, weight in self.old_weights.items()}
        return stored.keys() <= twin.state_dict().keys() and wanted.items() <= stored.items()

    def load_into(self, model: CaptionModel) -> None:
        """Overwrite a new model's weights with the source's. Rows for what only the new one knows stay as they are."""
        weights = model.state_dict()  # which shares the model's memory
        axes = self._vocabulary_axes(model)
        for name in _shapes(model):
            _copy_rows(self.old_weights[name], weights[name], axes[name])

    def _vocabulary_axes(self, model: CaptionModel) -> dict[str, dict[int, SharedRows]]:
        """Return, for each weight, the axes that a vocabulary indexes: those that grow when it gains an entry."""
        shapes = _shapes(model)
        axes: dict[str, dict[int, SharedRows]] = {name: {} for name in shapes}
        for field, rows in self.shared.items():
            size = getattr(self.sizes, field)
            grown = _shapes(self.build(replace(self.sizes, **{field: size + 1})))
            for name, shape in shapes.items():
                for axis, lengths in enumerate(zip(shape, grown.get(name, shape), strict=True)):
                    if lengths == (size, size + 1):
                        axes[name][axis] = rows
        return axes


def match(new: Sequence[str], old: Sequence[str], meaning: Callable[[str], Hashable]) -> SharedRows:
    """Pair each new entry with the old one of the same spelling, or else with the commonest of the same meaning."""
    by_spelling = {entry: index for index, entry in enumerate(old)}
    by_meaning = {meaning(entry): index for entry, index in reversed(by_spelling.items())}
    shared = SharedRows([], [])
    for index, entry in enumerate(new):
        old_index = by_spelling.get(entry, by_meaning.get(meaning(entry)))
        if old_index is not None:
            shared.new.append(index)
            shared.old.append(old_index)
    return shared


def _aspect_meaning(name: str) -> tuple[str, str]:
    key, colon, value = name.partition(":")
    return (canonical_key(key), normalise(value)) if colon else ("", normalise(name))


def _shapes(model: CaptionModel) -> dict[str, Sequence[int]]:
    """Return the shape of each weight. Buffers that start empty are for a shop's own examples, and are left out."""
    return {name: weight.shape for name, weight in model.state_dict().items() if weight.numel()}


def _copy_rows(old: Tensor, new: Tensor, axes: dict[int, SharedRows]) -> None:
    """Copy into `new` the entries of `old` that are shared along every one of these axes."""
    new_index = [torch.arange(length) for length in new.shape]
    for axis, rows in axes.items():
        old = old.index_select(axis, torch.tensor(rows.old))
        new_index[axis] = torch.tensor(rows.new)
    if not axes and old.shape == new.shape:
        new.copy_(old)
    elif old.shape == tuple(map(len, new_index)):  # unless a size depends on a vocabulary in some other way
        new[torch.meshgrid(new_index, indexing="ij")] = old.to(new)
