"""How the Numba loops compile. test_fused.py checks what they compute."""

import json
import sys

import pytest
import torch

from tests.support import ROOT, run

ATTENTION_GRADIENTS = """
import torch
from poet.models.kernels import dispatch

torch.manual_seed(0)
inputs = queries, keys, values, w = [torch.randn(shape).requires_grad_() for shape in [(8, 9, 32)] * 3 + [(32,)]]
contexts, _ = dispatch.attention_reader(keys, values, w, torch.ones(8, 9, dtype=torch.bool))(queries)
print([gradient.tolist() for gradient in torch.autograd.grad(contexts.square().sum(), inputs)])
"""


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
