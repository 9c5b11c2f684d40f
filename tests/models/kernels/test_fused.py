"""Each device's fused kernels against their formulas, on ragged inputs."""

import sys

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from poet.models.kernels import dispatch, formulas
from tests.gpu import needs_gpu
from tests.models.kernels.comparison import assert_same_with_gradients
from tests.support import ROOT, run

sides = st.integers(1, 6)
widths = st.sampled_from([3, 16, 37])
FLOAT32 = (torch.float32, 1e-4)
precisions = st.sampled_from([FLOAT32, (torch.bfloat16, 5e-2), (torch.float16, 1e-2)])
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


@on_each_device
@given(sides, sides, sides, widths, st.sampled_from([1, 10]), precisions)
@example(2, 70, 35, 300, 1, FLOAT32)  # several of a GPU's tiles each way
def test_attention(device, items, key_count, query_count, width, scale, precision):
    torch.manual_seed(key_count)
    dtype, tolerance = precision
    mask = (torch.rand(items, key_count) < 0.7).to(device)
    queries = scale * torch.randn(items, query_count, width)
    keys = scale * torch.randn(items, key_count, width)
    values = torch.randn(items, key_count, width)
    inputs = [queries.to(dtype), keys.to(dtype), values.to(dtype), torch.randn(width) / width**0.5]

    def in_steps(queries, keys, values, w):
        attend = dispatch.attention_reader(keys, values, w, mask)
        contexts, weights = zip(*map(attend, queries.split(2, 1)), strict=True)
        return torch.cat(contexts, 1), torch.cat(weights, 1)

    assert dispatch.fused_kernels(mask.device)
    assert_same_with_gradients(in_steps, lambda *x: formulas.attend(*x, mask), inputs, tolerance, device)


@on_each_device
@given(sides, sides, sides, widths, precisions)
@example(2, 30, 9, 300, FLOAT32)
def test_neighbour_max(device, items, frames, per_frame, width, precision):
    torch.manual_seed(frames)
    dtype, tolerance = precision
    mask = (torch.arange(frames) < torch.randint(1, frames + 1, (items, 1))).to(device)
    inputs = [torch.randn(items, frames, per_frame, width).to(dtype), *torch.randn(2, items, frames, per_frame)]

    def kernel(*x):
        return [dispatch.neighbour_max(*x, mask)]

    assert dispatch.fused_kernels(mask.device)
    assert_same_with_gradients(kernel, lambda *x: [formulas.neighbour_max(*x, mask)], inputs, tolerance, device)


@on_each_device
def test_attention_in_float16_takes_keys_whose_exponential_overflows_it(device):
    keys = torch.tensor([[[60_000.0], [-60_000.0], [9.0]]], device=device).half()
    mask = torch.tensor([[True, True, False]], device=device)
    attend = dispatch.attention_reader(keys, keys.sign(), torch.ones(1, device=device), mask)
    _, weights = attend(keys.new_full((1, 1, 1), 30_000))
    torch.testing.assert_close(weights[0, 0].cpu(), torch.tensor([1, -1, -torch.inf]).softmax(0))


@needs_gpu
def test_gru_cell():
    inputs = [*torch.randn(2, 3, 5, 48), torch.randn(3, 5, 16)]
    assert_same_with_gradients(
        lambda *x: [dispatch.gru_cell(*x)], lambda *x: [formulas.gru_cell(*x)], inputs, 1e-5, "cuda"
    )


@needs_gpu
def test_without_a_c_compiler_a_gpu_runs_the_formulas_and_says_so(tmp_path):
    test = f"{ROOT}/tests/models/test_gpu.py::test_logits_and_gradients_equal_the_cpus"
    command = [sys.executable, "-m", "pytest", "-o", "log_cli=true", test]
    output = run(ROOT, *command, CC="/bin/false", TRITON_CACHE_DIR=str(tmp_path))
    assert "1 passed" in output and "Triton cannot run here" in output
