"""The parts of `benchmarks.gpu` that check one model on the device. Each raises AssertionError if it fails."""

import math
from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

import torch
from PIL import Image
from torch import Tensor

from benchmarks import plain_poet
from benchmarks.random_shop import PHOTO_FILE, Shop, dress_shop, fit
from benchmarks.untrained import untrained_llama, untrained_qwen
from poet.inference.captioner import CaptionRequest, LoadOptions
from poet.inference.loading import load_captioner
from poet.inference.scoring import UNGUARDED
from poet.models import search
from poet.models.interface import CaptionModel
from poet.models.registry import MODELS
from poet.settings import Model, Search, Train
from poet.training.data import BatchLoader, CaptionDataset
from poet.training.distributed import ProcessGroup
from poet.training.job import TrainingJob
from poet.training.objectives import TrainingBatch, cross_entropy
from poet.training.optimizer import Optimizer
from poet.utils.devices import autocast, select_device

SIZES = plain_poet.Sizes(frames=4, parts=2, part_dim=6, frame_dim=12)
MODEL = Model(width=32, dropout=0)
SETTINGS = Train(epochs=2, batch_size=8, lr=0.01, rl_epochs=1, rl_samples=2)
PRODUCTS = 8
# Two shapes in turn. Both are captured, and the first is then replayed on other items.
BATCHES = [[0, 1, 2], [3, 4], [4, 2, 5], [1, 5], [7, 6, 0]]
MAX_FLOAT16_ERROR = 0.05  # of the gradient's norm


def check_round_trip(name: str, precision: str = "auto") -> None:
    """Train a model on the device, reinforce it if it can be, save it, load it, and write captions.

    A network writes in float32, so its captions must equal the CPU's, with the guard and without.
    """
    shop = _shop()
    device = select_device()
    job = replace(_job(name), settings=SETTINGS.model_copy(update={"precision": precision}))
    result = fit(job, device)
    assert all(math.isfinite(value) for metrics in result.history for value in metrics.values())
    if job.spec.learns():
        first, *_, last = (metrics["train/loss"] for metrics in result.history if "train/loss" in metrics)
        assert last < first, f"the loss went from {first} to {last}"
    if job.self_critical:
        assert result.history[-1]["train/reward"] > 0

    folder = shop.save_model(job, result)
    guarded = [CaptionRequest(shop.store[item.id], item.aspects) for item in shop.split("val")]
    requests = [*guarded, *(request._replace(wishes=UNGUARDED) for request in guarded)]

    @cache  # a rehearsal's device is the CPU too
    def captions_on(device: str) -> list[str]:
        captioner = load_captioner(folder, LoadOptions(device=device, search=Search(beams=2)))
        return [result.best for result in captioner.caption_batch(requests)]

    captions = captions_on(device.type)
    if MODELS[name].network:  # a hub model that is this small and new may have nothing to say
        assert any(captions), "every caption is empty"
        on_cpu = captions_on("cpu")
        assert captions == on_cpu, f"{captions} differ from the CPU's {on_cpu}"


def check_round_trip_in_float16(name: str) -> None:
    """Train with loss scaling, as a card without bfloat16 does."""
    check_round_trip(name, "float16")


def check_gradients(name: str) -> None:
    """Compare a network's float32 logits and gradients with the CPU's, and its float16 gradients with those."""
    on_cpu = _untrained(name).eval()
    expected = _logits_and_gradients(on_cpu, "float32")
    on_device = deepcopy(on_cpu).to(select_device())
    found = _logits_and_gradients(on_device, "float32")
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3, check_device=False)

    _, exact = expected
    _, rounded = _logits_and_gradients(on_device, "float16")  # on any card, so that each vouches for a T4
    error = (rounded.cpu() - exact).norm() / exact.norm()
    assert error < MAX_FLOAT16_ERROR, f"float16's gradient is off by {error:.1%}"


def check_graphs(name: str) -> None:
    """Compare replayed training steps and searches with eager ones, as the batches and the weights change."""
    model = _untrained(name).to(select_device())
    assert model.uses_cuda_graphs == (model.device.type == "cuda")
    eager = _gradients_of_each_step(deepcopy(model), in_graphs=False)
    replayed = _gradients_of_each_step(deepcopy(model), in_graphs=model.uses_cuda_graphs)
    torch.testing.assert_close(replayed, eager, atol=1e-4, rtol=1e-3)

    batches = _batches(model.eval())
    if model.examples_kept:
        model.memorise((batch.inputs, batch.captions) for batch in batches)
    for precision in ("float32", "auto") if model.uses_cuda_graphs else ("float32",):
        for batch in batches:
            inputs = batch.inputs.bucketed(model.sizes.frames)  # so that both searches round alike
            new_model = deepcopy(model)  # which has no graph yet
            with autocast(model.device, precision):
                found, expected = (search.ranked_beam_search(each, inputs, 4, 3, 1.0) for each in (model, new_model))
            torch.testing.assert_close(found, expected)
            _shrink(model)
    assert bool(search._graphs.get(model)) == model.uses_cuda_graphs, "no search was captured"


@cache
def _shop() -> Shop:
    shop = dress_shop(SIZES, train=PRODUCTS, val=1)
    Image.radial_gradient("L").save(shop.folder / PHOTO_FILE)
    return shop


def _job(name: str) -> TrainingJob:
    shop = _shop()
    if name == "poet-writer":
        texts = [item.descriptions[0] for item in shop.items]
        return shop.job(name, SETTINGS, MODEL, pretrained=str(untrained_llama(Path(mkdtemp()), texts)))
    if name == "vlm":
        return shop.job(name, SETTINGS, MODEL, pretrained=str(untrained_qwen("qwen2_vl", Path(mkdtemp()))), size=56)
    job = shop.job(name, SETTINGS, MODEL)
    return replace(job, self_critical=job.spec.learns())


def _untrained(name: str) -> CaptionModel:
    return _job(name).make_trainer().build_model()  # type: ignore[attr-defined]


def _loader(model: CaptionModel) -> BatchLoader:
    shop = _shop()
    return BatchLoader(CaptionDataset(shop.split("train"), shop.store, shop.tokenizer, model.copies), model)


def _batches(model: CaptionModel) -> list[TrainingBatch]:
    return list(map(_loader(model).load, BATCHES))


def _logits_and_gradients(model: CaptionModel, precision: str) -> tuple[Tensor, Tensor]:
    batch = _loader(model).load(range(PRODUCTS))
    with autocast(model.device, precision):
        logits = model(batch.inputs, batch.captions)
        loss = model.loss(batch.inputs, batch.captions, smoothing=0.1)
    gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return logits, torch.cat([gradient.flatten() for gradient in gradients])


def _gradients_of_each_step(model: CaptionModel, in_graphs: bool) -> list[list[Tensor]]:
    torch.manual_seed(0)
    optimizer = Optimizer(model, weight_decay=0, feature_dropout=0, precision="float32", group=ProcessGroup())
    objective = replace(cross_entropy(model, list(model.parameters()), smoothing=0.1), uses_cuda_graphs=in_graphs)
    optimizer.prepare(objective)
    steps = []
    for batch in _batches(model):
        sums = optimizer.step(objective, batch, lr=0, loss_divisor=10)
        gradients = [weight.grad.flatten() for weight in model.parameters() if weight.grad is not None]
        steps.append([sums, torch.cat(gradients)])
        _shrink(model)
    assert bool(optimizer.graphs) == in_graphs, "no training step was captured"
    return steps


@torch.no_grad()
def _shrink(model: CaptionModel) -> None:
    for weight in model.parameters():
        weight.mul_(0.9)
