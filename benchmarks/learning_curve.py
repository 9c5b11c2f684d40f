"""`python -m benchmarks.learning_curve N...`, in a workspace: its first model, trained on N of its training items."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from poet.catalog.items import Item, load_items, save_items
from poet.errors import PoetError
from poet.evaluation.content import aspect_mentions
from poet.evaluation.metrics import cider, tokenize_corpus
from poet.evaluation.records import Cell, DatasetInfo
from poet.features.store import FeatureStore
from poet.models.generation import generate_captions
from poet.models.interface import CaptionModel
from poet.text.tokenizer import Tokenizer
from poet.training.caption_model import CaptionModelTrainer
from poet.training.checkpoint import CheckpointStore
from poet.training.job import TrainingJob
from poet.utils.devices import select_device
from poet.utils.files import digest
from poet.utils.storage import Folder, StagedPath
from poet.workspace.layout import Workspace

TRAINING_ITEMS_PER_VALIDATION_ITEM = 13  # as in a split of 65 : 5
MIN_VALIDATION_ITEMS = 2


def measure(workspace: Workspace, cell: Cell, count: int, scratch: Path) -> tuple[float, float]:
    """Train on `count` items, and return the test split's CIDEr and aspect recall, without the guard."""
    data = workspace.data(cell.dataset)
    store = FeatureStore(data.features)
    items = load_items(data.items)
    train = sorted(store.split(items, "train"), key=lambda item: digest(item.id, cell.seed))[:count]
    val = store.split(items, "val")[: max(MIN_VALIDATION_ITEMS, count // TRAINING_ITEMS_PER_VALIDATION_ITEM)]
    test = store.split(items, "test")
    model, tokenizer = _train(_make_job(workspace, cell, train, val, scratch), scratch)

    features = [store[item.id] for item in test]
    aspects = [tokenizer.encode_aspects(item.aspects) for item in test]
    captions = generate_captions(model, tokenizer, features, aspects, workspace.settings.search)
    corpus = tokenize_corpus(captions, [item.descriptions for item in test], tokenizer.language)
    named, wanted = np.sum(aspect_mentions(corpus, [item.aspects for item in test], tokenizer.language), 0)
    return cider(corpus), 100 * named / wanted


def _make_job(workspace: Workspace, cell: Cell, train: list[Item], val: list[Item], scratch: Path) -> TrainingJob:
    """Return the cell's job on these items alone, with a vocabulary that is fitted to them."""
    settings = workspace.settings
    data = workspace.data(cell.dataset)
    items_file = scratch / "items.jsonl"
    save_items(items_file, train + val)
    texts = [text for item in train for text in item.descriptions]
    language = DatasetInfo.load(data.about).language
    return TrainingJob(
        spec=workspace.spec(cell.model).completed(),
        tokenizer=Tokenizer.fit(texts, [item.aspects for item in train], language, settings.text),
        items=StagedPath(items_file),
        features=StagedPath(data.features),
        settings=settings.train_for(cell.model),
        model_settings=settings.model_for(cell.model),
        seed=cell.seed,
        self_critical=settings.models[cell.model].self_critical,
    )


def _train(job: TrainingJob, scratch: Path) -> tuple[CaptionModel, Tokenizer]:
    trainer = job.make_trainer()
    if not isinstance(trainer, CaptionModelTrainer):
        raise PoetError(f"the learning curve needs a CaptionModel, and {job.spec.name} is none")
    device = select_device()
    result = trainer.fit(device, CheckpointStore(Folder(scratch)), lambda _: None)
    model = trainer.build_model().to(device)
    model.load_state_dict(result.best_weights)
    model.temperature = result.details["temperature"]
    return model, trainer.tokenizer


def main() -> None:
    workspace = Workspace.here()
    for count in map(int, sys.argv[1:]):
        with TemporaryDirectory() as scratch:
            score, recall = measure(workspace, workspace.cells()[0], count, Path(scratch))
        print(f"{count:>8,} items: CIDEr {score:.1f}, aspect recall {recall:.1f}", flush=True)


if __name__ == "__main__":
    main()
