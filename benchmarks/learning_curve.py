"""`python -m benchmarks.learning_curve N...`, in a workspace: its first model, trained on N of its training items."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from poet.catalog.items import load_items, save_items
from poet.evaluation.content import aspect_mentions
from poet.evaluation.metrics import cider, tokenized
from poet.evaluation.records import Cell, DatasetInfo
from poet.features.store import FeatureStore
from poet.models.generation import generate_captions
from poet.text.tokenizer import Tokenizer
from poet.training.checkpoint import CheckpointStore
from poet.training.job import TrainingJob, sizes_for
from poet.utils.devices import select_device
from poet.utils.files import digest
from poet.utils.storage import Folder, StagedPath
from poet.workspace.layout import Workspace


def measure(workspace: Workspace, cell: Cell, count: int, scratch: Path) -> tuple[float, float]:
    """Test CIDEr and aspect recall. The vocabulary and the validation split shrink with the training split."""
    settings, data = workspace.settings, workspace.data(cell.dataset)
    store, items, language = FeatureStore(data.features), load_items(data.items), DatasetInfo.load(data.about).language
    train = sorted(store.split(items, "train"), key=lambda item: digest(item.id, cell.seed))[:count]
    save_items(scratch / "items.jsonl", train + store.split(items, "val")[: max(2, count // 13)])  # as in 65 : 5
    texts = [text for item in train for text in item.descriptions]
    tokenizer = Tokenizer.fit(texts, [item.aspects for item in train], language, settings.text)
    spec, sizes = workspace.spec(cell.model).completed(), sizes_for(train, store, tokenizer, settings.model)
    inputs = StagedPath(scratch / "items.jsonl"), StagedPath(data.features)
    job = TrainingJob(
        spec, sizes, tokenizer, settings.train, cell.seed, *inputs, settings.models[cell.model].self_critical
    )
    model, test = spec.build(sizes).to(select_device()), store.split(items, "test")
    result = job.run(select_device(), CheckpointStore(Folder(scratch)), lambda _: None)
    model.load_state_dict(result.best_weights)
    model.temperature = result.temperature
    aspects = [tokenizer.encode_aspects(item.aspects) for item in test]
    captions = generate_captions(model, tokenizer, [store[item.id] for item in test], aspects, settings.search)
    corpus = tokenized(captions, [item.descriptions for item in test], language)
    named, wanted = np.sum(aspect_mentions(corpus, [item.aspects for item in test], language), 0)
    return cider(corpus), 100 * named / wanted


def main() -> None:
    workspace = Workspace.here()
    for count in map(int, sys.argv[1:]):
        with TemporaryDirectory() as scratch:
            found = measure(workspace, workspace.cells()[0], count, Path(scratch))
        print("{:>8,} items: CIDEr {:.1f}, aspect recall {:.1f}".format(count, *found), flush=True)


if __name__ == "__main__":
    main()
