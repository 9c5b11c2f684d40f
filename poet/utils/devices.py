"""The device and precision to compute in, and sharing the CPU's cores with other programs."""

import atexit
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch

from poet.errors import PoetError

# The device and the precision to compute in.


def select_device(wanted: str | torch.device | None = None) -> torch.device:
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


# Keeps torch's threads from spinning while other programs need the cores.
#
# Between operations, OpenMP's threads spin. Alone that is fastest, but beside other programs it makes training tens of
# times slower. OpenMP reads its waiting policy only once, and another number of threads would give other weights.
# GNU's OpenMP does stop spinning while it has more threads than there are CPUs (see GOMP_SPINCOUNT in its manual),
# so idle threads are added while the machine is busy.

CPU_TIMES = Path("/proc/stat")
SECONDS_BETWEEN_LOOKS = 0.25
SPARE_CORES = 0.3  # what other programs may take from ours before they count
ELEMENTS_TO_START_THREADS = 2**17  # torch keeps smaller operations on one thread


@cache
def share_cores() -> None:
    """Watch the machine's load for as long as this process lives."""
    if not CPU_TIMES.exists():  # torch uses GNU's OpenMP on Linux alone
        return
    stop = threading.Event()
    watcher = threading.Thread(target=_watch, args=[stop], name="poet-cores", daemon=True)
    watcher.start()
    atexit.register(watcher.join)
    atexit.register(stop.set)


def _watch(stop: threading.Event) -> None:
    looks = _is_crowded(stop)
    for is_crowded in looks:
        if is_crowded:
            with without_spinning():
                while next(looks, False):
                    pass


def _is_crowded(stop: threading.Event) -> Iterator[bool]:
    """For each interval until `stop`: whether torch's threads and other programs together need more CPUs than exist."""
    cpus = os.sched_getaffinity(0)
    time_before, others_before = time.monotonic(), _seconds_of_others(cpus)
    while not stop.wait(SECONDS_BETWEEN_LOOKS):
        now, others = time.monotonic(), _seconds_of_others(cpus)
        taken = (others - others_before) / (now - time_before)
        threads = torch.get_num_threads()
        yield threads > 1 and taken + threads > len(cpus) + SPARE_CORES
        time_before, others_before = now, others


def _seconds_of_others(cpus: set[int]) -> float:
    """The time that these CPUs have given to other processes."""
    names = {f"cpu{number}" for number in cpus}
    lines = (line.split() for line in CPU_TIMES.read_text().splitlines())
    ticks = sum(int(count) for name, *counts in lines if name in names for count in counts[:3])  # user, nice, system
    return ticks / os.sysconf("SC_CLK_TCK") - time.process_time()


@contextmanager
def without_spinning() -> Iterator[None]:
    """Each Python thread that has run a parallel operation holds a team of OpenMP's threads until it ends."""
    release = threading.Event()

    def hold_team() -> None:
        torch.ones(ELEMENTS_TO_START_THREADS)
        release.wait()

    teams = math.ceil(len(os.sched_getaffinity(0)) / max(1, torch.get_num_threads() - 1))
    holders = [threading.Thread(target=hold_team, daemon=True) for _ in range(teams)]
    for holder in holders:
        holder.start()
    try:
        yield
    finally:
        release.set()
        for holder in holders:
            holder.join()
