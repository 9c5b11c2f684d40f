"""`python -m benchmarks.rival [--epochs N]`, in a workspace: its models against a fine-tuned vision-language model.

The first run tunes the rival and keeps it in .poet/rival; later ones only compare.
"""

import argparse
import time
from pathlib import Path

import torch
from tqdm import tqdm

from benchmarks.rival_tuning import fine_tune, request
from benchmarks.timing import median_seconds
from poet.catalog.items import Item, read_items
from poet.evaluation.content import add_faults
from poet.evaluation.metrics import Scores, score, tokenized
from poet.evaluation.records import Cell
from poet.evaluation.statistics import BootstrapMean, resampled
from poet.features.store import FeatureStore
from poet.inference.captioner import ONE, CaptionRequest
from poet.inference.loading import find_pretrained
from poet.inference.pretrained import VisionLanguageModel
from poet.inference.trained import Captioner
from poet.utils.devices import select_device
from poet.utils.files import file_digest, read_json_lines, write_json_lines
from poet.workspace.layout import DatasetPaths, Workspace

RIVAL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
WRITING_BATCH = 32


def _items(data: DatasetPaths, split: str) -> list[Item]:
    return FeatureStore(data.features).split(read_items(data.items), split)


def tuned_rival(workspace: Workspace, dataset: str, epochs: int) -> tuple[VisionLanguageModel, Path]:
    """And the file of its test captions."""
    data = workspace.data(dataset)
    folder = workspace.private / f"rival/{file_digest(data.items)}-{epochs}"
    if not (folder / "config.json").exists():
        rival, start = VisionLanguageModel(find_pretrained(RIVAL), select_device(), torch.float32), time.process_time()
        fine_tune(rival, _items(data, "train"), data, epochs)
        print(f"Tuning took {(time.process_time() - start) / 60:.0f} CPU minutes.")
        rival.processor.save_pretrained(folder)
        rival.network.bfloat16().save_pretrained(folder)
    rival, captions = VisionLanguageModel(folder, select_device()), folder / "captions.jsonl"
    if not captions.exists():
        test = _items(data, "test")
        batches = [test[i : i + WRITING_BATCH] for i in range(0, len(test), WRITING_BATCH)]
        texts = [text for some in tqdm(batches) for text in rival.write([request(item, data) for item in some])]
        write_json_lines(captions, ({"id": item.id, "caption": text} for item, text in zip(test, texts, strict=True)))
    return rival, captions


def quality(workspace: Workspace, cells: list[Cell], rival_captions: Path) -> None:
    """Without the guard, and paired by test row."""
    captioner, items = Captioner(workspace.outputs(cells[0]).model), _items(workspace.data(cells[0].dataset), "test")
    written = {row["id"]: row["caption"] for row in read_json_lines(rival_captions)}
    texts = [written[item.id] for item in items]
    theirs = score(tokenized(texts, [item.descriptions for item in items], captioner.tokenizer.language))
    add_faults(theirs, texts, items, captioner.lexicon, captioner.tokenizer)
    print("rival:", *(f"{name} {value:.1f}" for name, value in theirs.values.items()), sep="  ")
    scores = [theirs, *(Scores.load(workspace.outputs(cell).counts) for cell in cells)]
    values = [own.values["CIDEr"] for own in scores]
    draws = [own["CIDEr"] for own in resampled([own.weighted for own in scores], len(items))]
    rival, ours = BootstrapMean.mean(values[:1], draws[:1]), BootstrapMean.mean(values[1:], draws[1:])
    for name, found in (("rival", rival), (cells[0].model, ours), ("difference", ours - rival)):
        print(f"{name}: CIDEr {found.value:.1f} ± {found.estimate().high - found.value:.1f}")
    print(f"p = {(ours - rival).p_value():.3f}")


def speed(workspace: Workspace, cell: Cell, rival: VisionLanguageModel) -> None:
    """From files to text for one batch. Ours searches with its beams under the guard; the rival is greedy."""
    data, captioner = workspace.data(cell.dataset), Captioner(workspace.outputs(cell).model).warmed()
    items = _items(data, "test")[:WRITING_BATCH]
    rival.write([request(items[0], data)])
    ours, theirs = median_seconds(
        lambda: captioner.answer(
            [CaptionRequest(captioner.read(data.media(item.media)), item.aspects, ONE) for item in items]
        ),
        lambda: rival.write([request(item, data) for item in items]),
    )
    print(f"Captions a second: {len(items) / ours:.1f} against {len(items) / theirs:.2f}, or {theirs / ours:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.rival", description="For the matrix's first data set and model."
    )
    parser.add_argument("--epochs", type=int, default=2)
    epochs, workspace = parser.parse_args().epochs, Workspace.here()
    first = workspace.cells()[0]
    rival, captions = tuned_rival(workspace, first.dataset, epochs)
    quality(
        workspace,
        [cell for cell in workspace.cells() if (cell.dataset, cell.model) == (first.dataset, first.model)],
        captions,
    )
    speed(workspace, first, rival)


if __name__ == "__main__":
    main()
