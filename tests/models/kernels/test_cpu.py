"""The fused CPU kernels against their formulas, on ragged inputs."""

import json
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from poet.models.kernels import cpu, formulas
from tests.models.kernels.comparison import assert_same_with_gradients
from tests.support import ROOT, run

sides = st.integers(1, 6)
widths = st.sampled_from([3, 16, 37])
precisions = st.sampled_from([(torch.float32, 1e-4), (torch.bfloat16, 5e-2)])


ATTENTION_GRADIENTS = """
import torch
from poet.models.kernels import cpu

torch.manual_seed(0)
inputs = queries, keys, values, w = [torch.randn(shape).requires_grad_() for shape in [(8, 9, 32)] * 3 + [(32,)]]
contexts, _ = cpu.attention_reader(keys, values, w, torch.ones(8, 9, dtype=torch.bool))(queries)
print([gradient.tolist() for gradient in torch.autograd.grad(contexts.square().sum(), inputs)])
"""


@given(sides, sides, sides, widths, st.sampled_from([1, 10]), precisions)
def test_attention(items, key_count, query_count, width, scale, precision):
    torch.manual_seed(key_count)
    dtype, tolerance = precision
    mask = torch.rand(items, key_count) < 0.7
    queries = scale * torch.randn(items, query_count, width)
    keys = scale * torch.randn(items, key_count, width)
    values = torch.randn(items, key_count, width)
    inputs = [queries.to(dtype), keys.to(dtype), values.to(dtype), torch.randn(width) / width**0.5]

    def in_steps(queries, keys, values, w):
        attend = cpu.attention_reader(keys, values, w, mask)
        contexts, weights = zip(*map(attend, queries.split(2, 1)), strict=True)
        return torch.cat(contexts, 1), torch.cat(weights, 1)

    assert_same_with_gradients(in_steps, lambda *x: formulas.attend(*x, mask), inputs, tolerance)


@given(sides, sides, sides, widths, precisions)
def test_neighbour_max(items, frames, per_frame, width, precision):
    torch.manual_seed(frames)
    dtype, tolerance = precision
    mask = torch.arange(frames) < torch.randint(1, frames + 1, (items, 1))
    inputs = [torch.randn(items, frames, per_frame, width).to(dtype), *torch.randn(2, items, frames, per_frame)]
    assert_same_with_gradients(
        lambda *x: [cpu.neighbour_max(*x, mask)], lambda *x: [formulas.neighbour_max(*x, mask)], inputs, tolerance
    )


@pytest.mark.slow
def test_the_kernels_compile_where_no_program_is_installed(tmp_path):
    test = f"{ROOT}/tests/models/test_oracle.py::test_logits_and_gradients_match[fused-small]"
    assert "1 passed" in run(ROOT, sys.executable, "-m", "pytest", test, PATH="", NUMBA_CACHE_DIR=str(tmp_path))
    assert any(tmp_path.rglob("*.nbc"))


@pytest.mark.slow
def test_the_process_that_compiles_a_kernel_rounds_as_those_that_load_it(tmp_path):
    has_avx2 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    target = {"NUMBA_CPU_NAME": "haswell" if has_avx2 else "generic", "NUMBA_CPU_FEATURES": ""}
    compiled, loaded = (
        run(ROOT, sys.executable, "-c", ATTENTION_GRADIENTS, NUMBA_CACHE_DIR=str(tmp_path), **target) for _ in range(2)
    )
    assert list(tmp_path.rglob("*.nbc"))
    assert json.loads(compiled) == json.loads(loaded)
