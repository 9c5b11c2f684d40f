"""The stages on far more data than a test can afford. The baseline is each target, or the stage on a tenth."""

import csv
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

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
from poet.workspace.layout import Workspace

ROWS, STORED_VIDEOS = 1_000_000, 430_000


def _products(count: int) -> Iterator[tuple[str, list[Aspect], str]]:
    options = {**LOOKS, "fabric": list(FABRICS), "style": list(STYLES)}
    picks = np.random.default_rng(0).integers(120, size=(count, len(options))).tolist()
    for number, chosen in enumerate(picks):
        aspects = [
            Aspect(key, values[pick % len(values)]) for (key, values), pick in zip(options.items(), chosen, strict=True)
        ]
        yield (
            f"{number:012}",
            aspects,
            "这款连衣裙" + "，".join(f"{aspect.value}的设计很好看" for aspect in aspects) + "。",
        )


def curate_million(_: Options) -> Iterator[Row]:
    """The worst case, in which every row passes the filter. The media is on S3, as a manifest says."""
    with TemporaryDirectory() as scratch:
        run(root := Path(scratch), "poet", "init")
        (raw := Workspace(root).data("sample").raw).mkdir(parents=True)
        with (raw / "catalog.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["id", "media", "aspects", "description", "pv", "ctr"])
            for name, aspects, text in _products(ROWS):
                writer.writerow(
                    [name, f"s3://shop/videos/{name}.mp4", "|".join(map(str, aspects)), text, 180_000, "6.1%"]
                )
        write_manifest(
            raw, ({"uri": f"s3://shop/videos/{n:012}.mp4", "size": n, "ETag": f"{n:032x}"} for n in range(ROWS))
        )
        megabytes, cost = (raw / "catalog.csv").stat().st_size / 1e6, run(root, "poet.stages", "curate", "sample")
    if f"kept {ROWS:,} of" not in cost.output:
        raise RuntimeError(cost.output)
    yield row("curate-million", cost.seconds, 60, "s", catalogue_megabytes=megabytes)
    yield row("curate-million-memory", cost.private_megabytes, 2000, "MB")


def _train_on(videos: int) -> tuple[Cost, float]:
    with TemporaryDirectory() as scratch:
        run(root := Path(scratch), "poet", "init", "--models=aa-mplstm")
        change_settings(root / "params.yaml", {"model.width": 16, "train.epochs": 1, "train.batch_size": 512})
        data, splits = Workspace(root).data("sample"), cycle(["train"] * 13 + ["val"] + ["test"] * 6)
        english = (
            (name, aspects, " ".join(f"w{ord(c) % 50}" for c in text[::4])) for name, aspects, text in _products(videos)
        )
        items = [Item(name, [], aspects, [text], next(splits), digests=[name]) for name, aspects, text in english]
        save_items(data.items, items)
        DatasetInfo("en", synthetic=True).save(data.about)
        Tokenizer.fit(
            [item.descriptions[0] for item in items[:999]], [item.aspects for item in items[:999]], "en", Text()
        ).save(data.tokenizer)
        Lexicon().save(data.lexicon)
        ExtractorSpec(method="released", dim=64, parts=4, part_dim=16).save(data.extractor)
        rows = np.random.default_rng(0).normal(size=(8, 128)).astype(np.float16)
        write_store(data.features, FeatureLayout(64, 4, 16), [item.id for item in items], lambda _: rows)
        run(root, "poet.stages", "fingerprint")
        return run(
            root, "poet.stages", "train", "sample", "aa-mplstm", 0, OMP_NUM_THREADS="1"
        ), videos * rows.nbytes / 1e6


def large_store(_: Options) -> Iterator[Row]:
    """One epoch of a tiny model, so that the store is what counts."""
    (small, _size), (large, megabytes) = _train_on(STORED_VIDEOS // 10), _train_on(STORED_VIDEOS)
    growth = 1e6 * (large.private_megabytes - small.private_megabytes) / (0.9 * STORED_VIDEOS)
    yield row(
        "large-store",
        large.private_megabytes,
        small.private_megabytes,
        "MB",
        bytes_per_video=growth,
        store_megabytes=megabytes,
        seconds=large.seconds,
    )
