"""`python -m benchmarks.goals`, in a workspace: how much the words of each `hrl` cell depend on its manager's goals.

It captions the validation rows with the goals as they are, with goals of zero, and with a manager that watches
another product while the worker watches its own.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from statistics import fmean
from typing import Any
from unittest.mock import patch

import torch
from torch import nn

from poet.catalog.items import read_items
from poet.evaluation.metrics import cider, tokenize_corpus
from poet.evaluation.records import Cell, DatasetInfo
from poet.features.store import FeatureStore
from poet.inference.loading import load_captioner
from poet.inference.scoring import caption_items
from poet.models.hrl import Manager
from poet.models.layers import Masked
from poet.workspace.layout import Workspace, finished_cells


@contextmanager
def zero_goals(manager: Manager) -> Iterator[None]:
    with patch.object(manager.goal, "weight", nn.Parameter(torch.zeros_like(manager.goal.weight))):
        yield


@contextmanager
def swapped_goals(manager: Manager) -> Iterator[None]:
    encode = manager.encode

    def encode_neighbour(video: Masked, aspects: Masked, noise: float) -> Any:
        return encode(_next_in_batch(video), _next_in_batch(aspects), noise)

    with patch.object(manager, "encode", encode_neighbour):
        yield


def _next_in_batch(sequence: Masked) -> Masked:
    vectors, mask = sequence
    return vectors.roll(1, 0), mask.roll(1, 0)


CONDITIONS: dict[str, Any] = {"own goals": nullcontext, "zero goals": zero_goals, "swapped goals": swapped_goals}


def measure(workspace: Workspace, cell: Cell) -> list[str]:
    """Return the CIDEr and the share of changed captions under each condition, or nothing if there is no manager."""
    captioner: Any = load_captioner(workspace.outputs(cell).model)
    manager = getattr(getattr(captioner, "model", None), "manager", None)
    if manager is None:
        return []
    data = workspace.data(cell.dataset)
    language = DatasetInfo.load(data.about).language
    store = FeatureStore(data.features)
    items = list(store.usable(read_items(data.items, "val")))

    captions = {}
    for name, condition in CONDITIONS.items():
        with condition(manager):
            captions[name] = caption_items(captioner, items, lambda item: store[item.id])

    columns = []
    for texts in captions.values():
        value = cider(tokenize_corpus(texts, [item.descriptions for item in items], language))
        changed = fmean(text != own for text, own in zip(texts, captions["own goals"], strict=True))
        columns.append(f"{value:.1f}, {changed:.0%} changed")
    return columns


def main() -> None:
    workspace = Workspace.here()
    print(f"{'':<28}", *(f"{name:>22}" for name in CONDITIONS))
    for done in finished_cells(workspace):
        if columns := measure(workspace, done.cell):
            print(f"{done.cell!s:<28}", *(f"{column:>22}" for column in columns))


if __name__ == "__main__":
    main()
