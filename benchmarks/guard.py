"""`python -m benchmarks.guard [MODEL...]`, in a workspace: test captions with the guard off and on."""

import sys

import numpy as np

from poet.catalog.items import Item, read_items
from poet.evaluation.content import add_fault_rates, aspect_mentions
from poet.evaluation.metrics import score, tokenize_corpus
from poet.evaluation.records import Cell
from poet.features.store import FeatureStore
from poet.guard.constraints import Wishes
from poet.inference.loading import load_captioner
from poet.inference.scoring import caption_items
from poet.text.tokenizer import Tokenizer
from poet.utils.files import write_json_lines
from poet.workspace.layout import Workspace

COLUMNS = ("unfaithful", "malformed", "empty", "characters", "recall", "CIDEr")
GUARD_STATES = {"off": False, "on": True}


def measure(workspace: Workspace, cell: Cell, guard_state: str) -> dict[str, float]:
    """Return the `COLUMNS` of a cell's test captions, and leave the captions in .poet/guard to be read."""
    data = workspace.data(cell.dataset)
    tokenizer = Tokenizer.load(data.tokenizer)
    store = FeatureStore(data.features)
    items = list(store.usable(read_items(data.items, "test")))
    captioner = load_captioner(workspace.outputs(cell).model)

    captions = caption_items(captioner, items, lambda item: store[item.id], Wishes(guard=GUARD_STATES[guard_state]))
    write_json_lines(workspace.private / f"guard/{cell}-{guard_state}.jsonl", map(_caption_row, items, captions))

    corpus = tokenize_corpus(captions, [item.descriptions for item in items], tokenizer.language)
    scores = score(corpus, with_meteor=False)
    add_fault_rates(scores, captions, items, captioner.lexicon, tokenizer)
    values = scores.values
    named, expected = np.sum(aspect_mentions(corpus, [item.aspects for item in items], tokenizer.language), 0)
    lengths = np.array([len(caption) for caption in captions])
    return {
        "unfaithful": values.get("unfaithful", 0),
        "malformed": values["malformed"],
        "empty": 100 * (lengths == 0).mean(),
        "characters": lengths.mean(),
        "recall": 100 * named / expected,
        "CIDEr": values["CIDEr"],
    }


def _caption_row(item: Item, caption: str) -> dict[str, str]:
    return {"id": item.id, "aspects": "|".join(map(str, item.aspects)), "caption": caption}


def main() -> None:
    workspace = Workspace.here()
    models = sys.argv[1:] or workspace.settings.matrix.models
    cells = [cell for cell in workspace.cells() if cell.model in models]
    print(f"{'':<36}", *(f"{name:>10}" for name in COLUMNS))
    for cell in cells:
        for guard_state in GUARD_STATES:
            values = measure(workspace, cell, guard_state)
            print(f"{cell!s:<32}{guard_state:>4}", *(f"{values[name]:10.1f}" for name in COLUMNS))


if __name__ == "__main__":
    main()
