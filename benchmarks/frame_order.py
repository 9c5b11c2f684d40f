"""`python -m benchmarks.frame_order`, in a workspace: each cell's test CIDEr with its frames in order, and shuffled."""

import numpy as np

from poet.catalog.items import Item, read_items
from poet.evaluation.metrics import cider, tokenize_corpus
from poet.evaluation.records import Cell, DatasetInfo
from poet.features.store import Features, FeatureStore
from poet.inference.loading import load_captioner
from poet.inference.scoring import ClipReader, caption_items
from poet.workspace.layout import Workspace, finished_cells


def measure(workspace: Workspace, cell: Cell) -> tuple[float, float]:
    """Return a cell's test CIDEr, without the guard: with each item's frames in order, and shuffled."""
    data = workspace.data(cell.dataset)
    language = DatasetInfo.load(data.about).language
    store = FeatureStore(data.features)
    items = list(store.usable(read_items(data.items, "test")))
    captioner = load_captioner(workspace.outputs(cell).model)
    rng = np.random.default_rng(0)

    def in_order(item: Item) -> Features:
        return store[item.id]

    def shuffled(item: Item) -> Features:
        return rng.permutation(store[item.id])

    def test_cider(read_clip: ClipReader) -> float:
        captions = caption_items(captioner, items, read_clip)
        return cider(tokenize_corpus(captions, [item.descriptions for item in items], language))

    return test_cider(in_order), test_cider(shuffled)


def main() -> None:
    workspace = Workspace.here()
    print(f"{'':<32}{'in order':>10}{'shuffled':>10}")
    for done in finished_cells(workspace):
        in_order, shuffled = measure(workspace, done.cell)
        print(f"{done.cell!s:<32}{in_order:10.1f}{shuffled:10.1f}")


if __name__ == "__main__":
    main()
