"""`python -m benchmarks.learning_curve N MODEL...`, in a workspace: models that are trained on N of its items.

Each gets a vocabulary, a lexicon and a detector from those items alone, and is scored with the guard on.
The models and their captions are kept in .poet/learning_curve, so a second run only scores.
"""

import argparse
import math
import shutil
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from poet.catalog.items import Item, load_items, save_items
from poet.details.fitting import fit_detector
from poet.evaluation.metrics import cider, tokenize_corpus
from poet.evaluation.records import Cell, DatasetInfo
from poet.features.store import FeatureStore
from poet.guard.lexicon import Lexicon
from poet.inference.captioner import Captioner, LoadOptions
from poet.inference.loading import load_captioner
from poet.inference.scoring import clip_reader, describe_items
from poet.models.config import CONFIG_FILE, DETECTOR_FOLDER, EXTRACTOR_FOLDER, LEXICON_FILE
from poet.stages.train import make_job
from poet.text.tokenizer import Tokenizer
from poet.training.checkpoint import CheckpointStore
from poet.training.events import ProgressBar
from poet.utils.devices import select_device
from poet.utils.files import digest, write_json_lines
from poet.utils.storage import Folder, StagedPath
from poet.vision.text_tower import embed_phrases
from poet.workspace.layout import Workspace

TRAINING_ITEMS_PER_VALIDATION_ITEM = 8.5  # as in a split of 85 : 10
TIMED_ITEMS = 16


class Experiment:
    """One cell of a workspace, on a part of its training items."""

    def __init__(self, workspace: Workspace, cell: Cell, count: int) -> None:
        self.workspace = workspace
        self.cell = cell
        self.data = workspace.data(cell.dataset)
        self.store = FeatureStore(self.data.features)
        self.language = DatasetInfo.load(self.data.about).language
        self.items = load_items(self.data.items)
        self.train = sorted(self.split("train"), key=lambda item: digest(item.id, cell.seed))[:count]
        self.folder = workspace.private / f"learning_curve/{cell.model}-{len(self.train)}"

    def split(self, name: str) -> list[Item]:
        return self.store.split(self.items, name)

    def captioner(self) -> Captioner:
        """Return the model, which is trained unless an earlier run did that."""
        if not (self.folder / CONFIG_FILE).exists():
            self._train()
        return load_captioner(self.folder, LoadOptions(search=self.workspace.settings.search, trust_code=True))

    def score(self, captioner: Captioner, split: str, rows: int | None) -> str:
        """Return a line with the guarded CIDEr and the share of captions that need review."""
        items = self.split(split)[:rows]
        read_clip = clip_reader(captioner, self.store, self.data.media)
        captions = [candidates[0] for candidates in describe_items(captioner, items, read_clip)]
        records = ({"id": item.id, **caption.to_json()} for item, caption in zip(items, captions, strict=True))
        write_json_lines(self.folder / f"{split}.jsonl", records)

        texts = [caption.text for caption in captions]
        value = cider(tokenize_corpus(texts, [item.descriptions for item in items], self.language))
        flagged = sum(caption.needs_review for caption in captions) / len(captions)
        return f"CIDEr {value:.1f} on {len(items):,} {split} rows, of which {flagged:.0%} need review"

    def time(self, captioner: Captioner) -> str:
        """Return a line with the time from files to guarded text, in one batch."""
        items = self.split("val")[:TIMED_ITEMS]
        captioner.warm_up()
        start = time.perf_counter()
        describe_items(captioner, items, clip_reader(captioner, None, self.data.media))
        return f"{(time.perf_counter() - start) / len(items):.2f} s a caption"

    def _train(self) -> None:
        folder = self.folder
        val = self.split("val")[: math.ceil(len(self.train) / TRAINING_ITEMS_PER_VALIDATION_ITEM)]
        save_items(folder / "items.jsonl", self.train + val)
        texts = [text for item in self.train for text in item.descriptions]
        aspects = [item.aspects for item in self.train]
        tokenizer = Tokenizer.fit(texts, aspects, self.language, self.workspace.settings.text)
        job = make_job(self.workspace, self.cell)
        trainer = replace(job, tokenizer=tokenizer, items=StagedPath(folder / "items.jsonl")).make_trainer()

        checkpoints = CheckpointStore(Folder(folder / "checkpoints"))
        result = trainer.fit(select_device(), checkpoints, ProgressBar(folder.name).show)
        self._save_checks(folder)
        trainer.complete_folder(result, folder, self.cell.dataset, synthetic=False)

    def _save_checks(self, folder: Path) -> None:
        shutil.copytree(self.data.extractor, folder / EXTRACTOR_FOLDER, copy_function=shutil.copyfile)
        Lexicon.fit([(item.aspects, item.descriptions) for item in self.train]).save(folder / LEXICON_FILE)
        detector = fit_detector(self.train, self.store, self.language, partial(embed_phrases, self.data.extractor))
        detector.save(folder / DETECTOR_FOLDER)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.learning_curve", description="On the first data set.")
    parser.add_argument("count", type=int, help="training items")
    parser.add_argument("models", nargs="+", help="entries under `models` in params.yaml")
    parser.add_argument("--split", choices=["val", "test"], default="val")
    parser.add_argument("--rows", type=int, help="score only the split's first rows")
    parser.add_argument("--time", action="store_true", help="time the models, and do not score them")
    options = parser.parse_args()

    workspace = Workspace.here()
    for model in options.models:
        experiment = Experiment(workspace, replace(workspace.cells()[0], model=model), options.count)
        captioner = experiment.captioner()
        line = experiment.time(captioner) if options.time else experiment.score(captioner, options.split, options.rows)
        print(f"{model} from {len(experiment.train):,} items: {line}", flush=True)


if __name__ == "__main__":
    main()
