"""The parts of `benchmarks.gpu` that time what runs around the model: an epoch, the backbone and guarded captions."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from tempfile import mkdtemp

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.gpu_model import Scale, warm_seconds, with_target
from benchmarks.model import PLAIN, peak_flops, random_sample, training_jobs
from benchmarks.random_shop import dress_shop, fit, noise_shop
from benchmarks.timing import Row, row
from poet.inference.captioner import Captioner, LoadOptions
from poet.inference.loading import load_captioner
from poet.inference.scoring import describe_items
from poet.settings import Model, Train
from poet.utils.devices import select_device
from poet.utils.files import write_json
from poet.vision.backbone import Backbone
from poet.vision.extractor import PIXELS_PER_BATCH

TARGET_EPOCH_SECONDS = 4
TARGET_BACKBONE_RATIO = 3
TARGET_SHARE_OF_CEILING = 0.5
MIN_COSINE = 0.99  # between a picture's vector and the float32 one

_noise_shop = cache(noise_shop)  # a gigabyte, which the runs with and without graphs share


def epoch(scale: Scale) -> Iterator[Row]:
    """Time the training loop's second epoch. The baseline is the plain model's bare steps.

    An epoch runs from one checkpoint to the next, so it includes reading from disk, validation and saving.
    """
    sizes = scale.sizes
    batch_size = scale.batch_sizes[0]
    shop = _noise_shop(sizes, scale.training_videos, scale.validation_videos)
    job = shop.job("poet", Train(epochs=2, batch_size=batch_size), Model(width=sizes.hidden))
    first, second = (metrics["seconds"] for metrics in fit(job, select_device()).history)

    (plain_step,) = warm_seconds(scale, training_jobs([random_sample(batch_size, sizes)], "auto", sizes)[PLAIN])
    result = row("poet-epoch", second, plain_step * scale.training_videos / batch_size, "s", first_epoch_seconds=first)
    yield with_target(result, f"under {TARGET_EPOCH_SECONDS} s", second < TARGET_EPOCH_SECONDS)


def backbone(scale: Scale) -> Iterator[Row]:
    """Time a backbone with random weights on decoded frames, against transformers' defaults on ready pixels."""
    from transformers import SiglipVisionConfig, SiglipVisionModel

    device = select_device()
    plain = SiglipVisionModel(SiglipVisionConfig.from_dict(scale.backbone)).eval()
    folder = Path(mkdtemp())
    plain.save_pretrained(folder)
    write_json(folder / "preprocessor_config.json", {"image_mean": [0.5] * 3, "image_std": [0.5] * 3})
    ours = Backbone(folder, device)
    plain.to(device)

    side = plain.config.image_size
    count = scale.pictures or PIXELS_PER_BATCH[device.type] // side**2
    pictures = np.random.default_rng(0).integers(256, size=(count, side, side, 3), dtype=np.uint8)
    pixels = torch.from_numpy(pictures).permute(0, 3, 1, 2).contiguous() / 127.5 - 1

    def our_vectors() -> torch.Tensor:
        return ours(list(pictures))[0]

    @torch.no_grad()
    def plain_vectors() -> torch.Tensor:
        return plain(pixels.to(device)).pooler_output

    cosine = torch.cosine_similarity(our_vectors(), plain_vectors()).min().item()
    assert cosine >= MIN_COSINE, f"a vector has a cosine of {cosine:.3f} with the float32 one"

    our_rate, plain_rate = (count / seconds for seconds in warm_seconds(scale, our_vectors, plain_vectors))
    with FlopCounterMode(display=False) as counter:
        plain(pixels[:1].to(device))
    share = our_rate * counter.get_total_flops() / peak_flops("auto", scale.ceiling_side)
    result = row("backbone", our_rate, plain_rate, "frames/s", share_of_ceiling=share, least_cosine=cosine)
    is_met = result["ratio"] >= TARGET_BACKBONE_RATIO and share >= TARGET_SHARE_OF_CEILING
    yield with_target(result, f"{TARGET_BACKBONE_RATIO}x and {TARGET_SHARE_OF_CEILING:.0%} of the ceiling", is_met)


def captions(scale: Scale) -> Iterator[Row]:
    """Time poet-plus from features to guarded captions, against the same on the CPU."""
    device = select_device()
    shop = dress_shop(scale.sizes, scale.shop_products, scale.shop_products // 4)
    job = shop.job("poet-plus", Train(epochs=scale.shop_epochs), Model())
    folder = shop.save_model(job, fit(job, device))
    items = shop.split("val")

    def caption_all(captioner: Captioner) -> list[str]:
        return [best.text for best, *_ in describe_items(captioner, items, lambda item: shop.store[item.id])]

    captioners = [load_captioner(folder, LoadOptions(device=name)) for name in (device.type, "cpu")]
    on_device, on_cpu = (partial(caption_all, captioner) for captioner in captioners)
    our_rate, cpu_rate = (len(items) / seconds for seconds in warm_seconds(scale, on_device, on_cpu))
    share_equal = fmean(ours == theirs for ours, theirs in zip(on_device(), on_cpu(), strict=True))
    yield row("poet-plus-captions", our_rate, cpu_rate, "captions/s", share_equal=share_equal)
