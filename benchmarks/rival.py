"""`python -m benchmarks.rival [--epochs N]`, in a workspace: its models against a fine-tuned vision-language model.

The first run tunes the rival and keeps it in .poet/rival; later ones only compare.
"""

import argparse
import time
from pathlib import Path

import torch
from tqdm import tqdm

from benchmarks.rival_tuning import fine_tune, make_prompt
from benchmarks.timing import median_seconds
from poet.catalog.items import Item, read_items
from poet.evaluation.content import add_fault_rates
from poet.evaluation.metrics import Scores, score, tokenize_corpus
from poet.evaluation.records import Cell, read_captions
from poet.evaluation.statistics import BootstrapMean, bootstrap_scores
from poet.features.store import FeatureStore
from poet.inference.captioner import CaptionRequest
from poet.inference.loading import download_from_hub, load_captioner
from poet.inference.pretrained import VisionLanguageModel
from poet.text.tokenizer import Tokenizer
from poet.utils.devices import select_device
from poet.utils.files import file_digest, write_json_lines
from poet.workspace.layout import DatasetPaths, Workspace

RIVAL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
BATCH_SIZE = 32


def tuned_rival(workspace: Workspace, dataset: str, epochs: int) -> tuple[VisionLanguageModel, Path]:
    """Return the fine-tuned rival and the file of its test captions. Each is made only if it is missing."""
    data = workspace.data(dataset)
    folder = workspace.private / f"rival/{file_digest(data.items)}-{epochs}"
    if not (folder / "config.json").exists():
        _tune_and_save(data, epochs, folder)
    rival = VisionLanguageModel(folder, select_device())
    caption_file = folder / "captions.jsonl"
    if not caption_file.exists():
        _write_test_captions(rival, data, caption_file)
    return rival, caption_file


def compare_quality(workspace: Workspace, cells: list[Cell], rival_caption_file: Path) -> None:
    """Print the rival's scores, and a paired test of CIDEr against one model's seeds. Neither has the guard."""
    data = workspace.data(cells[0].dataset)
    items = _split_items(data, "test")
    tokenizer = Tokenizer.load(data.tokenizer)
    lexicon = load_captioner(workspace.outputs(cells[0]).model).lexicon

    captions_by_id = read_captions(rival_caption_file)
    captions = [captions_by_id[item.id] for item in items]
    rival_scores = score(tokenize_corpus(captions, [item.descriptions for item in items], tokenizer.language))
    add_fault_rates(rival_scores, captions, items, lexicon, tokenizer)
    print("rival:", *(f"{name} {value:.1f}" for name, value in rival_scores.values.items()), sep="  ")

    rival = _mean_cider([rival_scores], len(items))
    ours = _mean_cider([Scores.load(workspace.outputs(cell).counts) for cell in cells], len(items))
    difference = ours - rival
    for name, mean in (("rival", rival), (cells[0].model, ours), ("difference", difference)):
        print(f"{name}: CIDEr {mean.value:.1f} ± {mean.estimate().high - mean.value:.1f}")
    print(f"p = {difference.p_value():.3f}")


def compare_speed(workspace: Workspace, cell: Cell, rival: VisionLanguageModel) -> None:
    """Print both rates from files to text, for one batch. Ours is a beam search under the guard; the rival's greedy."""
    data = workspace.data(cell.dataset)
    items = _split_items(data, "test")[:BATCH_SIZE]
    captioner = load_captioner(workspace.outputs(cell).model)
    captioner.warm_up()
    rival.generate([make_prompt(items[0], data)])

    def caption_with_ours() -> None:
        requests = [CaptionRequest(captioner.read_media(data.media(item.media)), item.aspects) for item in items]
        captioner.caption_batch(requests)

    def caption_with_rival() -> None:
        rival.generate([make_prompt(item, data) for item in items])

    our_seconds, rival_seconds = median_seconds(caption_with_ours, caption_with_rival)
    our_rate = len(items) / our_seconds
    rival_rate = len(items) / rival_seconds
    print(f"Captions a second: {our_rate:.1f} against {rival_rate:.2f}, or {our_rate / rival_rate:.1f}x")


def _split_items(data: DatasetPaths, split: str) -> list[Item]:
    return FeatureStore(data.features).split(read_items(data.items), split)


def _tune_and_save(data: DatasetPaths, epochs: int, folder: Path) -> None:
    rival = VisionLanguageModel(download_from_hub(RIVAL), select_device(), torch.float32)
    start = time.process_time()
    fine_tune(rival, _split_items(data, "train"), data, epochs)
    print(f"Tuning took {(time.process_time() - start) / 60:.0f} CPU minutes.")
    rival.processor.save_pretrained(folder)
    rival.network.bfloat16().save_pretrained(folder)


def _write_test_captions(rival: VisionLanguageModel, data: DatasetPaths, caption_file: Path) -> None:
    items = _split_items(data, "test")
    captions = []
    for start in tqdm(range(0, len(items), BATCH_SIZE)):
        captions += rival.generate([make_prompt(item, data) for item in items[start : start + BATCH_SIZE]])
    rows = ({"id": item.id, "caption": caption} for item, caption in zip(items, captions, strict=True))
    write_json_lines(caption_file, rows)


def _mean_cider(runs: list[Scores], items: int) -> BootstrapMean:
    """Return the mean CIDEr of some runs. Every call meets the same resamples, so two results can be subtracted."""
    resamples = bootstrap_scores([run.weighted for run in runs], items)
    return BootstrapMean.mean([run.values["CIDEr"] for run in runs], [run["CIDEr"] for run in resamples])


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.rival", description="For the matrix's first data set and model."
    )
    parser.add_argument("--epochs", type=int, default=2)
    epochs = parser.parse_args().epochs

    workspace = Workspace.here()
    first = workspace.cells()[0]
    all_seeds = [cell for cell in workspace.cells() if (cell.dataset, cell.model) == (first.dataset, first.model)]
    rival, caption_file = tuned_rival(workspace, first.dataset, epochs)
    compare_quality(workspace, all_seeds, caption_file)
    compare_speed(workspace, first, rival)


if __name__ == "__main__":
    main()
