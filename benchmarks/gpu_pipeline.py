"""What runs on a GPU around the model: a whole epoch, the backbone, and guarded captions. These need Poet installed."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import plain_poet
from benchmarks.gpu import BFVD_TRAINING_VIDEOS
from benchmarks.model import PLAIN, peak_flops, random_sample, training_jobs
from benchmarks.timing import Options, Row, Unavailable, compare_rates, median_seconds, row
from poet.catalog.items import Item, read_items, save_items
from poet.features.store import FeatureLayout, FeatureStore, write_store
from poet.inference.captioner import LoadOptions
from poet.inference.loading import load_captioner
from poet.inference.scoring import describe_items
from poet.models.registry import ModelSpec
from poet.settings import Model, Text, Train, Variant
from poet.text.aspects import parse_aspects
from poet.text.tokenizer import Tokenizer
from poet.training.checkpoint import CheckpointStore
from poet.training.job import TrainingJob
from poet.utils.files import write_json
from poet.utils.storage import Folder, StagedPath
from poet.vision.backbone import Backbone
from poet.vision.extractor import PIXELS_PER_BATCH
from poet.workspace.layout import Workspace

VALIDATION_VIDEOS = 2158  # BFVD's
EPOCHS = 3
PICTURE_SIDE = 224


def epoch(options: Options) -> Iterator[Row]:
    """Time the training loop on as many random videos as BFVD has. The baseline is the plain model's bare step.

    An epoch runs from one checkpoint to the next, so it includes reading from disk, validation and saving.
    """
    device = _require_gpu()
    with TemporaryDirectory() as scratch:
        job = _random_job(Path(scratch), Train(epochs=EPOCHS, batch_size=options.batch_size))
        history = job.run(device, CheckpointStore(Folder(Path(scratch))), lambda event: None).history
    first_seconds, *later_seconds = (metrics["seconds"] for metrics in history)

    (plain_seconds,) = median_seconds(training_jobs([random_sample(options.batch_size)], "auto")[PLAIN])
    plain_epoch = plain_seconds * BFVD_TRAINING_VIDEOS / options.batch_size
    yield row("gpu-epoch", median(later_seconds), plain_epoch, "s", first_epoch_seconds=first_seconds)


def backbone(_: Options) -> Iterator[Row]:
    """Time a backbone of the default's shape, with random weights, against transformers' defaults on ready pixels."""
    from transformers import SiglipVisionConfig, SiglipVisionModel

    device = _require_gpu()
    plain = SiglipVisionModel(SiglipVisionConfig()).eval()
    with TemporaryDirectory() as scratch:
        plain.save_pretrained(scratch)
        write_json(Path(scratch, "preprocessor_config.json"), {"image_mean": [0.5] * 3, "image_std": [0.5] * 3})
        ours = Backbone(Path(scratch), device)
    plain.to(device)

    count = PIXELS_PER_BATCH["cuda"] // PICTURE_SIDE**2
    pictures = np.random.default_rng(0).integers(256, size=(count, PICTURE_SIDE, PICTURE_SIDE, 3), dtype=np.uint8)
    pixels = torch.from_numpy(pictures).permute(0, 3, 1, 2).contiguous() / 127.5 - 1

    def our_vectors() -> torch.Tensor:
        return ours(list(pictures))[0]

    @torch.no_grad()
    def plain_vectors() -> torch.Tensor:
        return plain(pixels.to(device)).pooler_output

    result = compare_rates("gpu-backbone", our_vectors, plain_vectors, count, "frames/s")
    with FlopCounterMode(display=False) as counter:
        plain(pixels[:1].to(device))
    share = result["ours"] * counter.get_total_flops() / peak_flops("auto")
    cosine = torch.cosine_similarity(our_vectors(), plain_vectors()).min().item()
    yield result | {"share_of_ceiling": share, "least_cosine": cosine}


def captions(options: Options) -> Iterator[Row]:
    """Time the workspace's first cell from its test rows' features to guarded captions, against the same on the CPU."""
    _require_gpu()
    if options.workspace is None:
        raise Unavailable("it needs --workspace")
    workspace = Workspace(options.workspace)
    cell = workspace.cells()[0]
    data = workspace.data(cell.dataset)
    store = FeatureStore(data.features)
    items = list(store.usable(read_items(data.items, "test")))
    texts: dict[str, list[str]] = {}

    def caption_all(device: str) -> None:
        described = describe_items(captioners[device], items, lambda item: store[item.id])
        texts[device] = [best.text for best, *_ in described]

    folder = workspace.outputs(cell).model
    captioners = {device: load_captioner(folder, LoadOptions(device=device)) for device in ("cuda", "cpu")}
    on_gpu, on_cpu = (partial(caption_all, device) for device in captioners)
    result = compare_rates(f"gpu-captions: {cell}", on_gpu, on_cpu, len(items), "captions/s")
    yield result | {"share_equal": float(np.mean(np.equal(texts["cuda"], texts["cpu"])))}


def _require_gpu() -> torch.device:
    if not torch.cuda.is_available():
        raise Unavailable("there is no GPU")
    return torch.device("cuda")


def _random_job(folder: Path, settings: Train) -> TrainingJob:
    """Write random items and features of the paper's sizes, and return the job that trains `poet` on them."""
    sizes = plain_poet.Sizes()
    rng = np.random.default_rng(0)
    items = []
    for index, split in enumerate(["train"] * BFVD_TRAINING_VIDEOS + ["val"] * VALIDATION_VIDEOS):
        aspects = [f"key{key}:a{value}" for key, value in enumerate(rng.integers(400, size=sizes.aspects))]
        text = " ".join(f"w{word}" for word in rng.integers(sizes.vocab, size=sizes.max_words))
        items.append(Item(f"{index:06}", [], parse_aspects(aspects), [text], split))
    save_items(folder / "items.jsonl", items)

    layout = FeatureLayout(sizes.frame_dim, sizes.parts, sizes.part_dim)
    shape = (sizes.frames, sizes.frame_dim + sizes.parts * sizes.part_dim)
    write_store(folder, layout, [item.id for item in items], lambda _: rng.random(shape, np.float32).astype(np.float16))

    texts = [item.descriptions[0] for item in items]
    return TrainingJob(
        spec=ModelSpec.from_settings("poet", Variant(), folder).completed(),
        tokenizer=Tokenizer.fit(texts, [item.aspects for item in items], "en", Text()),
        items=StagedPath(folder / "items.jsonl"),
        features=StagedPath(folder),
        settings=settings,
        model_settings=Model(width=sizes.hidden),
    )
