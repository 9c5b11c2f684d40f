"""`python -m benchmarks.adgen TRAIN DEV DIR`: ADGEN's dev set from aspects alone, scored as ChatGLM-6B's result is.

DIR becomes a workspace that learns from the training file. The scores need `pip install nltk rouge_chinese`.
"""

import argparse
import subprocess
from pathlib import Path
from statistics import fmean

import jieba
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
from rouge_chinese import Rouge

from poet.catalog.splits import hashed_split
from poet.inference.captioner import ONE_CAPTION, CaptionRequest
from poet.inference.loading import load_captioner
from poet.inference.scoring import BATCH_SIZE, UNGUARDED
from poet.settings import Split, change_settings
from poet.text.aspects import parse_aspects
from poet.utils.batches import batched
from poet.utils.files import read_json_lines, write_json_lines
from poet.utils.processes import python
from poet.workspace.layout import Workspace

MODELS = "poet-plus,nearest"
SETTINGS = {"model.width": 128, "model.dropout": 0.1, "train.epochs": 12, "train.lr": 0.004}
# The published references are cut to 64 of that model's tokens, of which two are special. Words stand in for them.
REFERENCE_WORDS = 62
MEASURES = ("BLEU-4", "ROUGE-1", "ROUGE-2", "ROUGE-L")


def train(train_file: Path, dev_file: Path, folder: Path) -> Workspace:
    """Make the workspace unless it exists, and train its cells."""
    if not folder.exists():
        catalog = folder.with_suffix(".jsonl")
        write_json_lines(catalog, [*_catalog_rows(train_file, is_dev=False), *_catalog_rows(dev_file, is_dev=True)])
        subprocess.run(python("poet", "init", str(folder), "--catalog", str(catalog), "--models", MODELS), check=True)
        change_settings(folder / "params.yaml", SETTINGS)
    subprocess.run(python("dvc", "repro", "train"), cwd=folder, check=True)
    return Workspace(folder)


def _catalog_rows(file: Path, is_dev: bool) -> list[dict[str, str]]:
    rows = []
    for line, record in enumerate(read_json_lines(file), 1):
        item_id = f"{'dev' if is_dev else 'train'}-{line:06}"
        split = "test" if is_dev else hashed_split(item_id, Split(test=0))
        rows.append({"id": item_id, "aspects": record["content"], "description": record["summary"], "split": split})
    return rows


def published_scores(captions: list[str], references: list[str]) -> list[float]:
    """Return MEASURES: the mean sentence BLEU on characters, and the mean F1 of ROUGE on jieba's words."""
    smoothing = SmoothingFunction().method3
    rows = []
    for caption, reference in zip(captions, references, strict=True):
        bleu = sentence_bleu([list(reference)], list(caption), smoothing_function=smoothing)
        (rouge,) = Rouge().get_scores(" ".join(jieba.cut(caption or "-")), " ".join(jieba.cut(reference)))
        rows.append([bleu, *(rouge[name]["f"] for name in ("rouge-1", "rouge-2", "rouge-l"))])
    return [100 * fmean(column) for column in zip(*rows, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.adgen")
    for name in ("train", "dev", "folder"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    options = parser.parse_args()
    workspace = train(options.train, options.dev, options.folder)

    dev = list(read_json_lines(options.dev))
    whole = [record["summary"] for record in dev]
    references = {"cut": ["".join(jieba.lcut(text)[:REFERENCE_WORDS]) for text in whole], "whole": whole}
    print(f"{'model':<12}{'guard':<7}{'references':<11}", *(f"{name:>8}" for name in MEASURES))
    for cell in workspace.cells():
        captioner = load_captioner(workspace.outputs(cell).model)
        for guard, wishes in {"off": UNGUARDED, "on": ONE_CAPTION}.items():
            requests = [CaptionRequest([], parse_aspects(record["content"]), wishes) for record in dev]
            results = [result for batch in batched(requests, BATCH_SIZE) for result in captioner.caption_batch(batch)]
            for kind, texts in references.items():
                scores = published_scores([result.best for result in results], texts)
                print(f"{cell.model:<12}{guard:<7}{kind:<11}", *(f"{value:8.2f}" for value in scores), flush=True)


if __name__ == "__main__":
    main()
