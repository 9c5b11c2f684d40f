"""`python -m benchmarks.frame_order`, in a workspace: each cell's test CIDEr with its frames in order, and shuffled."""

import numpy as np

from poet.catalog.items import read_items
from poet.evaluation.metrics import cider, tokenized
from poet.features.store import FeatureStore
from poet.inference.trained import Captioner
from poet.workspace.layout import Workspace, finished_cells


def main() -> None:
    workspace = Workspace.here()
    print(f"{'':<32}{'in order':>10}{'shuffled':>10}")
    for done in finished_cells(workspace):
        data, captioner = workspace.data(done.cell.dataset), Captioner(workspace.outputs(done.cell).model)
        store, rng = FeatureStore(data.features), np.random.default_rng(0)
        items = list(store.usable(read_items(data.items, "test")))
        in_order, scores = [store[item.id] for item in items], []
        for features in (in_order, [rng.permutation(rows) for rows in in_order]):
            captions = captioner.write(features, [item.aspects for item in items])
            scores.append(
                cider(tokenized(captions, [item.descriptions for item in items], captioner.tokenizer.language))
            )
        print(f"{done.cell!s:<32}{scores[0]:10.1f}{scores[1]:10.1f}")


if __name__ == "__main__":
    main()
