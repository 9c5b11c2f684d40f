"""The fused CPU kernels against their formulas, on ragged inputs."""

import json
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from poet.models.generation import generate_captions
from poet.models.kernels import cpu, formulas, products, word_loss
from poet.models.kernels.linear import StepLinear
from poet.models.layers import dropout
from poet.settings import Search
from tests.support import ROOT, run
from tests.toy import ROWS, NoCheckpoints, Toy

sides = st.integers(1, 6)
precisions = st.sampled_from([(torch.float32, 1e-4), (torch.bfloat16, 5e-2)])


def assert_same(ours, formula, inputs, tolerance):
    """Outputs and gradients. The formula computes in float32."""
    results = []
    for function, tensors in ((ours, inputs), (formula, [x.float() for x in inputs])):
        tensors = [x.clone().requires_grad_() for x in tensors]
        outputs = function(*tensors)
        mix = sum((out.float() * torch.linspace(-1, 2, out.numel()).view_as(out).sin()).sum() for out in outputs)
        results.append([*outputs, *torch.autograd.grad(mix, tensors)])
    for found, wanted in zip(*results, strict=True):
        assert (found.float() - wanted).norm() <= tolerance * max(1, wanted.norm())


@given(sides, sides, sides, st.sampled_from([3, 16, 37]), st.sampled_from([1, 10]), precisions)
def test_attention(items, keys, queries, width, scale, precision):
    torch.manual_seed(keys)
    dtype, tolerance = precision
    mask = torch.rand(items, keys) < 0.7
    q, k, v = ((s * torch.randn(items, n, width)).to(dtype) for n, s in ((queries, scale), (keys, scale), (keys, 1)))

    def in_steps(q, k, v, w):
        read = cpu.attention_reader(k, v, w, mask)
        return [torch.cat(parts, 1) for parts in zip(*map(read, q.split(2, 1)), strict=True)]

    inputs = [q, k, v, torch.randn(width) / width**0.5]
    assert_same(in_steps, lambda *x: formulas.attend(*x, mask), inputs, tolerance)


@given(sides, sides, sides, st.sampled_from([3, 16, 37]), precisions)
def test_neighbour_max(items, frames, per_frame, width, precision):
    torch.manual_seed(frames)
    dtype, tolerance = precision
    mask = torch.arange(frames) < torch.randint(1, frames + 1, (items, 1))
    inputs = [torch.randn(items, frames, per_frame, width).to(dtype), *torch.randn(2, items, frames, per_frame)]
    assert_same(
        lambda *x: [cpu.neighbour_max(*x, mask)], lambda *x: [formulas.neighbour_max(*x, mask)], inputs, tolerance
    )


def test_a_deferred_weight_gradient_covers_every_step():
    def unrolled(linear, h):
        for _ in range(4):
            h = linear(h).tanh()
        return [h]

    inputs = [torch.randn(5, 5), torch.randn(3, 2, 5)]
    assert_same(lambda w, h: unrolled(StepLinear(w), h), lambda w, h: unrolled(lambda x: x @ w.T, h), inputs, 1e-5)


@pytest.mark.slow
def test_the_kernels_compile_where_no_program_is_installed(tmp_path):
    test = f"{ROOT}/tests/test_oracle.py::test_logits_and_gradients_match[fused-small]"
    assert "1 passed" in run(ROOT, sys.executable, "-m", "pytest", test, PATH="", NUMBA_CACHE_DIR=str(tmp_path))
    assert any(tmp_path.rglob("*.nbc"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_agrees_with_the_cpu():
    from benchmarks.oracle import as_batch, twin_of
    from benchmarks.plain_poet import PlainPoet, random_batch

    plain = PlainPoet()
    *inputs, words = random_batch(plain.sizes, 4)
    on_cpu = twin_of(plain)(as_batch(*inputs), words)
    on_gpu = twin_of(plain.cuda())(as_batch(*(x.cuda() for x in inputs)), words.cuda())
    torch.testing.assert_close(on_gpu.cpu(), on_cpu, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_the_word_loss_and_its_gradient_equal_torchs(smoothing, monkeypatch):
    monkeypatch.setitem(word_loss.LOGITS_AT_ONCE, "cpu", 40)
    logits, targets = torch.randn(3, 5, 9, requires_grad=True), torch.randint(9, (3, 5)).tril()
    found = word_loss.word_loss(logits, targets, smoothing, 9)
    expected = torch.nn.functional.cross_entropy(
        logits.mT, targets, ignore_index=0, reduction="sum", label_smoothing=smoothing
    )
    torch.testing.assert_close(
        [found, torch.autograd.grad(3 * found, logits)], [expected, torch.autograd.grad(3 * expected, logits)]
    )


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropped = dropout(torch.ones(999, 101), 0.3)
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.005) and dropped.mean() == pytest.approx(
        1, abs=0.01
    )


def test_linear_layers_equal_torchs_in_training_and_in_search():
    layer, x = products.Linear(200, 170), torch.randn(9, 200, 30).mT.requires_grad_()
    found, expected = layer(x), torch.nn.functional.linear(x, layer.weight, layer.bias)
    gradients = (torch.autograd.grad(y.sin().sum(), [x, *layer.parameters()]) for y in (found, expected))
    torch.testing.assert_close([found, next(gradients)], [expected, next(gradients)], atol=1e-4, rtol=1e-4)
    for _ in range(2):  # a search must not find the weights of the one before
        with products.fixed_weights():
            torch.testing.assert_close(layer(x), torch.nn.functional.linear(x, layer.weight, layer.bias))
        layer.reset_parameters()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_poet_plus_writes_on_a_gpu_what_it_does_on_a_cpu(tmp_path):
    toy = Toy(tmp_path, ROWS)
    job = toy.job("poet-plus", epochs=60, patience=60)
    model = job.make_trainer().build_model()
    model.load_state_dict(job.run(torch.device("cuda"), NoCheckpoints(), lambda event: None).best_weights)
    for device in ("cuda", "cpu"):
        assert generate_captions(model.to(device), toy.tokenizer, toy.features, toy.aspects, Search()) == toy.texts


ATTENTION_GRADIENTS = """
import torch
from poet.models.kernels import cpu

torch.manual_seed(0)
inputs = queries, keys, values, w = [torch.randn(shape).requires_grad_() for shape in [(8, 9, 32)] * 3 + [(32,)]]
contexts, _ = cpu.attention_reader(keys, values, w, torch.ones(8, 9, dtype=torch.bool))(queries)
print([gradient.tolist() for gradient in torch.autograd.grad(contexts.square().sum(), inputs)])
"""


@pytest.mark.slow
def test_the_process_that_compiles_a_kernel_rounds_as_those_that_load_it(tmp_path):
    has_avx2 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    target = {"NUMBA_CPU_NAME": "haswell" if has_avx2 else "generic", "NUMBA_CPU_FEATURES": ""}
    compiled, loaded = (
        run(ROOT, sys.executable, "-c", ATTENTION_GRADIENTS, NUMBA_CACHE_DIR=str(tmp_path), **target) for _ in range(2)
    )
    assert list(tmp_path.rglob("*.nbc"))
    assert json.loads(compiled) == json.loads(loaded)
