"""Float16, which a GPU without bfloat16 computes in. Here the CPU stands in for one."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from benchmarks.untrained import untrained_llama
from poet.errors import PoetError
from poet.models.language_model import LanguageModel
from poet.training.checkpoint import CheckpointStore
from poet.training.data import BatchLoader
from poet.training.distributed import ProcessGroup
from poet.training.objectives import cross_entropy
from poet.training.optimizer import FIRST_LOSS_SCALE, Optimizer
from poet.utils.devices import precision_dtype
from poet.utils.storage import Folder
from poet.vision.backbone import Backbone
from tests.toy import ROWS, Toy, fit, untrained

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return Toy(tmp_path_factory.mktemp("toy"), ROWS)


def stepper(toy, precision, group=None):
    """Return an optimiser, and a function that takes its step with a divisor of the loss."""
    torch.manual_seed(0)
    model = untrained(toy.job())
    optimizer = Optimizer(model, 0.05, feature_dropout=0, precision=precision, group=group or ProcessGroup())
    objective = cross_entropy(model, list(model.parameters()), smoothing=0)
    batch = BatchLoader(toy.examples(model), model).load(range(len(ROWS)))
    return optimizer, lambda divisor, batch=batch: optimizer.step(objective, batch, 0.01, divisor)


def first_moments(optimizer):
    return torch.cat([state["exp_avg"].flatten() for state in optimizer.adamw.state.values()])


@pytest.mark.parametrize(("is_native", "expected"), [(True, torch.bfloat16), (False, torch.float16)])
def test_a_gpu_that_only_emulates_bfloat16_gets_float16(is_native, expected, monkeypatch):
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation=True: is_native or including_emulation
    )
    assert precision_dtype(torch.device("cuda")) == expected
    assert precision_dtype(torch.device("cuda"), "float32") == torch.float32
    assert precision_dtype(CPU) != torch.float16


@pytest.mark.parametrize("divisor", [10, 1e7], ids=["clipped", "too small for float16"])
def test_adamw_sees_the_gradient_that_it_does_in_float32(toy, divisor):
    moments = []
    for precision in ("float16", "float32"):
        optimizer, step = stepper(toy, precision)
        step(divisor)
        moments.append(first_moments(optimizer))
    found, expected = moments
    assert (found - expected).norm() < 0.02 * expected.norm()


def test_a_step_that_overflows_changes_no_weight_and_halves_the_scale(toy):
    optimizer, step = stepper(toy, "float16")
    before = deepcopy(optimizer.model.state_dict())
    assert step(1e-3).isfinite().all()
    torch.testing.assert_close(optimizer.model.state_dict(), before, atol=0, rtol=0)
    assert not first_moments(optimizer).any()
    assert optimizer.scaler.get_scale() == FIRST_LOSS_SCALE / 2

    step(50)
    assert not torch.equal(optimizer.model.out.weight, before["out.weight"])


@pytest.mark.parametrize(("saved_in", "expected"), [("float16", FIRST_LOSS_SCALE / 2), ("float32", FIRST_LOSS_SCALE)])
def test_the_scale_resumes_with_the_optimisers_state(toy, saved_in, expected):
    interrupted, step = stepper(toy, saved_in)
    step(1e-3)
    resumed, _ = stepper(toy, "float16")
    resumed.adamw.load_state_dict(interrupted.adamw.state_dict())
    assert resumed.scaler.get_scale() == expected


def test_a_worker_scales_if_another_does_even_with_an_empty_shard(toy, monkeypatch):
    group = ProcessGroup()
    monkeypatch.setattr(group, "all_gather", lambda own: [*own, True])
    optimizer, step = stepper(toy, "float32", group)
    step(50, batch=None)
    assert optimizer.scaler.get_scale() == FIRST_LOSS_SCALE


def test_a_loss_that_overflows_names_the_remedy(toy, tmp_path):
    with pytest.raises(PoetError, match=r"train\.precision"):
        fit(toy.job(precision="float16", lr=1e4, epochs=3), CheckpointStore(Folder(tmp_path)))


@pytest.mark.parametrize(("gain", "expected"), [(1, torch.float16), (1e5, torch.float32)])
def test_a_language_model_that_outgrows_float16_runs_in_float32(gain, expected, tmp_path):
    file = untrained_llama(tmp_path, ["a red dress"]) / "model.safetensors"
    weights = load_file(file)
    weights["model.layers.0.mlp.down_proj.weight"] *= gain / 10
    weights["model.layers.0.mlp.up_proj.weight"] *= 10
    save_file(weights, file, {"format": "pt"})
    assert LanguageModel(tmp_path, CPU, torch.float16).network.dtype == expected


@pytest.mark.parametrize(("gain", "expected"), [(1, torch.float16), (2e5, torch.float32)])
def test_a_backbone_that_outgrows_float16_runs_in_float32(gain, expected, tiny_backbone, monkeypatch):
    def vectors(dtype):
        monkeypatch.setattr("poet.vision.backbone.precision_dtype", lambda _: dtype)
        backbone = Backbone(tiny_backbone, CPU)
        backbone.model.encoder.layer[0].norm2.weight *= gain
        return backbone([np.full((56, 56, 3), 200, np.uint8)])[0], backbone.dtype

    found, dtype = vectors(torch.float16)
    assert dtype == expected
    torch.testing.assert_close(found, vectors(torch.float32)[0], atol=0.02, rtol=0)
