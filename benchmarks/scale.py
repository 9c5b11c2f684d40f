"""The stages on far more data than a test can afford. The baseline is each target, or the stage on a tenth."""

import csv
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from benchmarks.commands import Cost, run
from benchmarks.timing import Options, Row, row
from poet.catalog.digests import write_manifest
from poet.catalog.items import Item, save_items
from poet.datasets.sample import FABRICS, LOOKS, STYLES
from poet.evaluation.records import DatasetInfo
from poet.features.store import FeatureLayout, write_store
from poet.guard.lexicon import Lexicon
from poet.settings import Text, change_settings
from poet.text.aspects import Aspect
from poet.text.tokenizer import Tokenizer
from poet.vision.spec import ExtractorSpec
from poet.workspace.layout import DatasetPaths, Workspace

CATALOG_ROWS = 1_000_000
CURATE_TARGET_SECONDS = 60
CURATE_TARGET_MEGABYTES = 2000

STORED_VIDEOS = 430_000
SPLIT_CYCLE = ["train"] * 13 + ["val"] + ["test"] * 6  # the paper's proportions
TOKENIZER_ITEMS = 999
FRAMES = 8
FRAME_DIM = 64
PARTS = 4
PART_DIM = 16


class Product(NamedTuple):
    id: str
    aspects: list[Aspect]
    description: str


def curate_million(_: Options) -> Iterator[Row]:
    """Measure the curate stage in its worst case: every row passes the filter. A manifest says the media is on S3."""
    with TemporaryDirectory() as scratch:
        root = Path(scratch)
        run(root, "poet", "init")
        raw = Workspace(root).data("sample").raw
        raw.mkdir(parents=True)
        catalog = raw / "catalog.csv"
        _write_catalog(catalog)
        write_manifest(raw, map(_manifest_entry, range(CATALOG_ROWS)))
        catalog_megabytes = catalog.stat().st_size / 1e6
        cost = run(root, "poet.stages", "curate", "sample")

    if f"kept {CATALOG_ROWS:,} of" not in cost.output:
        raise RuntimeError(cost.output)
    yield row("curate-million", cost.seconds, CURATE_TARGET_SECONDS, "s", catalogue_megabytes=catalog_megabytes)
    yield row("curate-million-memory", cost.private_megabytes, CURATE_TARGET_MEGABYTES, "MB")


def large_store(_: Options) -> Iterator[Row]:
    """Measure how training's memory grows with the store. A tiny model runs one epoch, so that the store counts."""
    few_videos = STORED_VIDEOS // 10
    small, _small_store_megabytes = _train_on(few_videos)
    large, store_megabytes = _train_on(STORED_VIDEOS)
    bytes_per_video = 1e6 * (large.private_megabytes - small.private_megabytes) / (STORED_VIDEOS - few_videos)
    yield row(
        "large-store",
        large.private_megabytes,
        small.private_megabytes,
        "MB",
        bytes_per_video=bytes_per_video,
        store_megabytes=store_megabytes,
        seconds=large.seconds,
    )


def _random_products(count: int) -> Iterator[Product]:
    values_by_key = {**LOOKS, "fabric": list(FABRICS), "style": list(STYLES)}
    all_picks = np.random.default_rng(0).integers(120, size=(count, len(values_by_key))).tolist()
    for number, picks in enumerate(all_picks):
        aspects = []
        for (key, values), pick in zip(values_by_key.items(), picks, strict=True):
            aspects.append(Aspect(key, values[pick % len(values)]))
        clauses = "，".join(f"{aspect.value}的设计很好看" for aspect in aspects)
        yield Product(f"{number:012}", aspects, f"这款连衣裙{clauses}。")


def _write_catalog(path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "media", "aspects", "description", "pv", "ctr"])
        for product in _random_products(CATALOG_ROWS):
            media = f"s3://shop/videos/{product.id}.mp4"
            aspects = "|".join(map(str, product.aspects))
            writer.writerow([product.id, media, aspects, product.description, 180_000, "6.1%"])


def _manifest_entry(number: int) -> dict[str, str | int]:
    return {"uri": f"s3://shop/videos/{number:012}.mp4", "size": number, "ETag": f"{number:032x}"}


def _train_on(videos: int) -> tuple[Cost, float]:
    """Return the cost of the train stage on this many videos, and the megabytes of their features."""
    with TemporaryDirectory() as scratch:
        root = Path(scratch)
        run(root, "poet", "init", "--models=aa-mplstm")
        change_settings(root / "params.yaml", {"model.width": 16, "train.epochs": 1, "train.batch_size": 512})
        data = Workspace(root).data("sample")
        items = _write_items(data, videos)
        store_megabytes = _write_features(data, items)
        run(root, "poet.stages", "fingerprint")
        cost = run(root, "poet.stages", "train", "sample", "aa-mplstm", 0, OMP_NUM_THREADS="1")
    return cost, store_megabytes


def _write_items(data: DatasetPaths, count: int) -> list[Item]:
    """Write what the curate and text stages would, for short descriptions in 50 made-up English words."""
    items = []
    for product, split in zip(_random_products(count), cycle(SPLIT_CYCLE)):
        description = " ".join(f"w{ord(character) % 50}" for character in product.description[::4])
        items.append(Item(product.id, [], product.aspects, [description], split, digests=[product.id]))
    save_items(data.items, items)
    DatasetInfo("en", synthetic=True).save(data.about)

    descriptions = [item.descriptions[0] for item in items[:TOKENIZER_ITEMS]]
    aspects = [item.aspects for item in items[:TOKENIZER_ITEMS]]
    Tokenizer.fit(descriptions, aspects, "en", Text()).save(data.tokenizer)
    Lexicon().save(data.lexicon)
    return items


def _write_features(data: DatasetPaths, items: list[Item]) -> float:
    """Store the same random features for every item, and return their megabytes."""
    ExtractorSpec(method="released", dim=FRAME_DIM, parts=PARTS, part_dim=PART_DIM).save(data.extractor)
    features = np.random.default_rng(0).normal(size=(FRAMES, FRAME_DIM + PARTS * PART_DIM)).astype(np.float16)
    layout = FeatureLayout(FRAME_DIM, PARTS, PART_DIM)
    write_store(data.features, layout, [item.id for item in items], lambda _: features)
    return len(items) * features.nbytes / 1e6
