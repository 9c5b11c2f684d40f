"""`python -m benchmarks.details [MODEL...]`, in a workspace: how far guarded captions can be trusted.

Details are read by benchmarks/garment_details.py, and never by the model's own detector.
"""

import argparse
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

from benchmarks import stability, unfamiliar
from benchmarks.garment_details import stated_values
from benchmarks.timing import median_seconds
from poet.catalog.items import Item, read_items
from poet.catalog.rows import gather_items
from poet.catalog.source import open_source
from poet.datasets.sample import LOOKS
from poet.details.caption import Caption
from poet.evaluation.details import count_text_details, detail_measures, guarded_row, review_measures
from poet.evaluation.metrics import cider, tokenize_corpus
from poet.evaluation.records import Cell, DatasetInfo
from poet.features.store import FeatureStore
from poet.guard.constraints import Wishes
from poet.inference.captioner import ONE_CAPTION, THREE_CANDIDATES, Captioner, LoadOptions
from poet.inference.catalog_job import ROWS_PER_TASK
from poet.inference.loading import load_captioner
from poet.inference.scoring import describe_items
from poet.settings import Dataset
from poet.utils.files import write_json_lines
from poet.workspace.layout import Workspace

SAMPLE_KINDS = ("colour", "neckline", "sleeves")
TIMED_PRODUCTS = 32
NAME_WIDTH = 24
COLUMN_WIDTH = 15

Figures = dict[str, float]
Measure = Callable[[Cell, Captioner], Figures]


def garment_figures(workspace: Workspace, split: str, cell: Cell, captioner: Captioner) -> Figures:
    """Return the detail measures and CIDEr of a cell's captions, and leave them in .poet/details to be read."""
    items, candidates = _describe_split(workspace, split, cell, captioner, ONE_CAPTION)
    captions = [best for best, *_ in candidates]
    counts = [
        count_text_details(caption.text, item.descriptions, stated_values)
        for caption, item in zip(captions, items, strict=True)
    ]
    rows = (
        guarded_row(item.id, caption, product) | {"references": item.descriptions, "media": item.media}
        for item, caption, product in zip(items, captions, counts, strict=True)
    )
    write_json_lines(workspace.private / f"details/{cell}-{split}.jsonl", rows)

    language = DatasetInfo.load(workspace.data(cell.dataset).about).language
    corpus = tokenize_corpus([caption.text for caption in captions], [item.descriptions for item in items], language)
    return (
        {"products": len(items), "CIDEr": cider(corpus)} | detail_measures(counts) | review_measures(counts, captions)
    )


def sample_figures(workspace: Workspace, split: str, cell: Cell, captioner: Captioner) -> Figures:
    """Return the share of the sample's products with a wrong colour, neckline or sleeve in any of three candidates."""
    items, candidates = _describe_split(workspace, split, cell, captioner, THREE_CANDIDATES)
    is_wrong = [
        any(count_text_details(caption.text, item.descriptions, sample_values).wrong for caption in captions)
        for item, captions in zip(items, candidates, strict=True)
    ]
    written = [sum(bool(caption.text) for caption in captions) for captions in candidates]
    return {"products": len(items), "candidates": mean(written), "wrong_in_any": 100 * mean(is_wrong)}


def cost_figures(workspace: Workspace, split: str, cell: Cell, captioner: Captioner) -> Figures:
    """Return the milliseconds from a product's files to its caption, and the percentage that the detector adds."""
    data = workspace.data(cell.dataset)
    items = list(islice(read_items(data.items, split), TIMED_PRODUCTS))
    without_detector = load_captioner(captioner.folder, LoadOptions(detector=captioner.folder / "none"))

    def caption_all(model: Captioner, batch_size: int) -> None:
        for start in range(0, len(items), batch_size):
            batch = items[start : start + batch_size]
            model.caption_batch(
                [model.make_request(data.media(item.media), list(map(str, item.aspects))) for item in batch]
            )

    figures = {}
    for name, batch_size in {"alone": 1, "batched": ROWS_PER_TASK}.items():
        jobs = [partial(caption_all, model, batch_size) for model in (captioner, without_detector)]
        seconds, baseline = median_seconds(*jobs)
        figures[f"{name}_ms"] = 1000 * seconds / len(items)
        figures[f"{name}_added"] = 100 * (seconds / baseline - 1)
    return figures


def sample_values(text: str) -> dict[str, set[str]]:
    """Return the colours, necklines and sleeves that one of the sample's texts states."""
    return {kind: {value for value in LOOKS[kind] if value in text} for kind in SAMPLE_KINDS}


def read_products(catalog: Path, pattern: str, limit: int | None) -> list[Item]:
    """Return the products of a catalogue or a folder of clips, with absolute paths. `limit` spreads over all rows."""
    with open_source(catalog.resolve(), Dataset()) as source:
        items, _ = gather_items(source.table, traffic=None, need_description=False, find_media=source.find_media)
    for item in items:
        item.media = [str(source.find_media.locate(name)) for name in item.media]
    items = [item for item in items if re.search(pattern, " ".join([*map(str, item.aspects), *item.descriptions]))]
    if not items:
        raise SystemExit(f"{catalog} has no such product")
    count = min(limit or len(items), len(items))
    return [items[index * len(items) // count] for index in range(count)]


def print_figures(workspace: Workspace, cells: Sequence[Cell], measure: Measure) -> None:
    """Print each cell's figures, and each model's means over its seeds."""
    for (dataset, model), seeds in groupby(cells, key=lambda cell: (cell.dataset, cell.model)):
        rows = {str(cell): measure(cell, load_captioner(workspace.outputs(cell).model)) for cell in seeds}
        columns = list(dict.fromkeys(name for figures in rows.values() for name in figures))
        if len(rows) > 1:
            rows[f"{dataset}/{model} mean"] = _means(list(rows.values()), columns)
        print(" " * NAME_WIDTH, *(name.rjust(COLUMN_WIDTH) for name in columns))
        for title, figures in rows.items():
            shown = [f"{figures[name]:.1f}" if name in figures else "-" for name in columns]
            print(title.ljust(NAME_WIDTH), *(text.rjust(COLUMN_WIDTH) for text in shown))


def _means(rows: Sequence[Mapping[str, float]], columns: Sequence[str]) -> Figures:
    return {name: mean(row[name] for row in rows) for name in columns if all(name in row for row in rows)}


def _describe_split(
    workspace: Workspace, split: str, cell: Cell, captioner: Captioner, wishes: Wishes
) -> tuple[list[Item], list[Sequence[Caption]]]:
    data = workspace.data(cell.dataset)
    store = FeatureStore(data.features)
    items = list(store.usable(read_items(data.items, split)))
    return items, describe_items(captioner, items, lambda item: store[item.id], wishes)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.details", description="How far captions can be trusted.")
    parser.add_argument("models", nargs="*", metavar="MODEL", help="by default, all of the matrix")
    parser.add_argument("--split", choices=("val", "test"), default="val")
    parser.add_argument("--seed", type=int, help="measure this seed alone")

    instead = parser.add_argument_group("other measures").add_mutually_exclusive_group()
    instead.add_argument("--sample", action="store_true", help="wrong looks in any of the sample's three candidates")
    instead.add_argument("--cost", action="store_true", help="the time that the detector adds to a caption")
    instead.add_argument("--unfamiliar", type=Path, metavar="CATALOG", help="the share of its products that is marked")
    instead.add_argument(
        "--stability", type=Path, metavar="CATALOG", help="details that change with a later cut or reordered photos"
    )

    rows = parser.add_argument_group("the rows of CATALOG, which may also be a folder of clips")
    rows.add_argument("--matching", default="", metavar="REGEX", help="only those whose aspects or description match")
    rows.add_argument("--rows", type=int, help="only this many, spread evenly")
    rows.add_argument("--type", help="with --unfamiliar, the type of those that have none")
    return parser.parse_args()


def main() -> None:
    arguments = _parse_arguments()
    workspace = Workspace.here()
    models = arguments.models or workspace.settings.matrix.models
    cells = [cell for cell in workspace.cells() if cell.model in models and arguments.seed in (None, cell.seed)]
    if not cells:
        raise SystemExit("the matrix has no such model or seed")

    if arguments.unfamiliar:
        products = read_products(arguments.unfamiliar, arguments.matching, arguments.rows)
        print_figures(workspace, cells, lambda _, captioner: unfamiliar.figures(captioner, products, arguments.type))
    elif arguments.stability:
        products = read_products(arguments.stability, arguments.matching, arguments.rows)
        with TemporaryDirectory() as folder:
            pairs = stability.reading_pairs(products, Path(folder))
            print_figures(workspace, cells, lambda _, captioner: stability.figures(captioner, pairs))
    elif arguments.cost:
        print_figures(workspace, cells, partial(cost_figures, workspace, arguments.split))
    else:
        figures = sample_figures if arguments.sample else garment_figures
        print_figures(workspace, cells, partial(figures, workspace, arguments.split))


if __name__ == "__main__":
    main()
