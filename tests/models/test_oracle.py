"""Poet against benchmarks/plain_poet.py, the paper's equations line by line."""

import pytest
import torch
from torch.nn import functional as F

from benchmarks.oracle import as_batch, name_in_poet, twin_of
from benchmarks.plain_poet import PlainPoet, Sizes, random_batch
from poet.models.kernels import dispatch
from poet.models.search import beam_search
from poet.text.special import EOS, PAD, UNK
from tests.support import ROOT, run

SMALL = {"part_dim": 6, "frame_dim": 10, "hidden": 24, "aspects": 5, "aspect_vocab": 20, "vocab": 30, "max_words": 7}


SIZES = {
    "paper": Sizes(),
    "small": Sizes(frames=4, parts=3, **SMALL),
    "photo": Sizes(frames=1, parts=3, **SMALL),
    "no parts": Sizes(frames=3, parts=0, **SMALL),
    "lone node": Sizes(frames=1, parts=0, **SMALL),
}


def ragged_batch(sizes):
    frames, parts, aspects, words = random_batch(sizes, 4)
    aspects[0] = aspects[1, 1:] = aspects[2, 3:] = PAD
    words[1, 3] = EOS
    words[1, 4:] = PAD
    return frames, parts, aspects, words


@pytest.fixture(params=["fused", "formulas"])
def kernels(request, monkeypatch):
    if request.param == "formulas":  # what a GPU without Triton runs
        monkeypatch.setattr(dispatch, "fused_kernels", lambda device: None)


@pytest.mark.parametrize("name", SIZES)
def test_logits_and_gradients_match(name, kernels):
    plain = PlainPoet(SIZES[name])
    ours = twin_of(plain)
    *inputs, words = ragged_batch(plain.sizes)
    expected = plain(*inputs, words[:, :-1])
    torch.testing.assert_close(ours(as_batch(*inputs), words[:, :-1]), expected, atol=1e-5, rtol=1e-4)

    F.cross_entropy(expected.flatten(0, 1), words[:, 1:].flatten(), ignore_index=PAD, reduction="sum").backward()
    ours.loss(as_batch(*inputs), words).backward()
    for key, parameter in plain.named_parameters():
        wanted = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        found = ours.get_parameter(name_in_poet(key)).grad
        assert (found - wanted).norm() <= 1e-3 * wanted.norm() + 1e-6, key


@pytest.mark.parametrize("beams", [1, 3, 5])
def test_beam_search_matches(beams):
    plain = PlainPoet(SIZES["small"])
    with torch.no_grad():
        plain.out.weight *= 6
        plain.out.bias[UNK] = -1e4  # Poet never writes UNK
        plain.out.bias[EOS] = 1
    *inputs, _ = random_batch(plain.sizes, 32)
    expected = plain.beam_search(*inputs, beams)
    found = beam_search(twin_of(plain), as_batch(*inputs), 7, beams)

    compared = [(a, b) for a, b in zip(expected, found, strict=True) if a[0] != EOS]  # nor an empty caption
    same = [a[a != PAD].tolist() == b[b != PAD].tolist() for a, b in compared]
    assert len({int((a != PAD).sum()) for a, _ in compared}) > 2
    assert len(same) >= 16 and all(same)


def test_a_model_that_never_ends_stops_at_the_limit():
    ours = twin_of(PlainPoet(SIZES["small"]))
    with torch.no_grad():
        ours.out.bias[EOS] = -torch.inf
    found = beam_search(ours, as_batch(*random_batch(SIZES["small"], 3)[:3]), max_words=6, beams=50)
    assert found.shape == (3, 7) and (found[:, -1] == EOS).all() and (found[:, :-1] > UNK).all()


def test_the_gpu_command_needs_only_torch():
    """Runs its checks and timings on the CPU with the formulas, which need no Numba."""
    script = """
import sys
sys.modules.update(dict.fromkeys(["pydantic", "ruamel", "numba", "av", "PIL", "jieba", "scipy", "psutil", "ray"]))
from benchmarks import gpu, gpu_model
from poet.models.kernels import dispatch
dispatch.fused_kernels = lambda device: None
scale = gpu_model.REHEARSAL
gpu_model.check_oracle(scale)
print([row["name"] for row in (*gpu_model.training(scale), *gpu_model.search(scale))])
print([part.name for part in gpu.all_parts(scale)][:3])
"""
    output = run(ROOT, "python", "-c", script)
    assert "['poet-train-2', 'poet-train-best', 'poet-beam-2', 'poet-beam-best']" in output
    assert "['oracle', 'every model', 'training']" in output
