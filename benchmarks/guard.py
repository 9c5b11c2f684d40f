"""`python -m benchmarks.guard [MODEL...]`, in a workspace: test captions with the guard off and on."""

import sys

import numpy as np

from poet.catalog.items import read_items
from poet.evaluation.content import add_faults, aspect_mentions
from poet.evaluation.metrics import score, tokenized
from poet.evaluation.records import Cell
from poet.features.store import FeatureStore
from poet.guard.constraints import Wishes
from poet.inference.captioner import CaptionRequest
from poet.inference.trained import Captioner
from poet.utils.files import write_json_lines
from poet.workspace.layout import Workspace

COLUMNS = ("unfaithful", "malformed", "empty", "characters", "recall", "CIDEr")


def measure(workspace: Workspace, cell: Cell, guard: bool) -> list[float]:
    """The captions go to .poet/guard, to be read."""
    data, captioner = workspace.data(cell.dataset), Captioner(workspace.outputs(cell).model)
    store, lexicon, language = FeatureStore(data.features), captioner.lexicon, captioner.tokenizer.language
    items = list(store.usable(read_items(data.items, "test")))
    orders = [CaptionRequest(store[item.id], item.aspects, Wishes(guard=guard)) for item in items]
    captions = ["".join(a.captions) for i in range(0, len(orders), 64) for a in captioner.answer(orders[i : i + 64])]
    rows = (
        {"id": i.id, "aspects": "|".join(map(str, i.aspects)), "caption": c}
        for i, c in zip(items, captions, strict=True)
    )
    write_json_lines(workspace.private / f"guard/{cell}-{'on' if guard else 'off'}.jsonl", rows)
    corpus = tokenized(captions, [item.descriptions for item in items], language)
    named, wanted = np.sum(aspect_mentions(corpus, [item.aspects for item in items], language), 0)
    add_faults(scores := score(corpus, with_meteor=False), captions, items, lexicon, captioner.tokenizer)
    values, lengths = scores.values, np.array(list(map(len, captions)))
    faults = values.get("unfaithful", 0), values["malformed"], 100 * (lengths == 0).mean()
    return [*faults, lengths.mean(), 100 * named / wanted, values["CIDEr"]]


def main() -> None:
    workspace = Workspace.here()
    print(f"{'':<36}", *(f"{name:>10}" for name in COLUMNS))
    for cell in (cell for cell in workspace.cells() if cell.model in (sys.argv[1:] or [cell.model])):
        for guard in (False, True):
            print(
                f"{cell!s:<32}{'on' if guard else 'off':>4}", *(f"{x:10.1f}" for x in measure(workspace, cell, guard))
            )


if __name__ == "__main__":
    main()
