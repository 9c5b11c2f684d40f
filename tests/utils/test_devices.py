import pytest
import torch

from poet.errors import PoetError
from poet.utils.devices import has_bf16, select_device


@pytest.mark.parametrize(
    ("capability", "flags", "expected"),
    [
        ("AVX512", {"avx512_bf16": True}, True),
        ("AVX512", {"amx_tile": True}, True),
        ("AVX512", {"avx512_bf16": False, "amx_tile": False}, False),
        ("AVX2", {"avx512_bf16": True}, False),
    ],
)
def test_bfloat16_needs_its_own_instructions_and_leave_to_use_them(capability, flags, expected, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: flags)
    assert has_bf16(torch.device("cpu")) is expected


def test_torch_reports_the_flags_under_these_names():
    flags = torch.cpu.get_capabilities()
    if flags["architecture"] != "x86_64":
        pytest.skip("the flags are those of x86")
    assert {"avx512_bf16", "amx_tile"} <= flags.keys()


@pytest.mark.parametrize("name", ["mps", "cuda:x", "cuda:99"])
def test_a_device_that_cannot_be_used_is_named(name):
    with pytest.raises(PoetError, match=name):
        select_device(name)
