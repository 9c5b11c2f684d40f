"""The device and the precision to compute in."""

import torch

from poet.cores import share_cores
from poet.errors import PoetError


def best_device(wanted: str | torch.device | None = None) -> torch.device:
    """The device that is asked for, or by default a CUDA GPU if torch can use one.

    Whoever asks is about to compute, so from here on the process also shares the cores with other programs.
    """
    share_cores()
    if wanted is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, number = str(wanted).partition(":")
    if kind not in ("cpu", "cuda") or not (number or "0").isdecimal():
        raise PoetError(f"Poet runs on the devices cpu and cuda, and not on {wanted}")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count() * torch.cuda.is_available():
        raise PoetError(f"torch cannot use the device {wanted} on this machine")
    return torch.device(wanted)


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"cpu (threads: {torch.get_num_threads()})"


def has_bf16(device: torch.device) -> bool:
    """Whether bfloat16 is native here. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if torch.backends.cpu.get_cpu_capability() != "AVX512":  # which heeds ATEN_CPU_CAPABILITY, as the flags do not
        return False
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def autocast(device: torch.device, precision: str = "auto") -> torch.autocast:
    enabled = precision == "bf16" or (precision == "auto" and has_bf16(device))
    return torch.autocast(device.type, torch.bfloat16, enabled)


def compute_dtype(device: torch.device) -> torch.dtype:
    """The type that a matrix product would be computed in right now."""
    enabled = torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if enabled else torch.float32
