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
from typing import Any

import torch

from poet.errors import PoetError

PRECISIONS = {"bf16": torch.bfloat16, "float16": torch.float16, "float32": torch.float32}
CPU_TIMES = Path("/proc/stat")
LOAD_POLL_SECONDS = 0.25
SPARE_CORES = 0.3  # what other programs may take from ours before they count
PROBE_SIZE = 1024
PROBE_REPEATS = 5
PROBE_TOKENS = 16
MIN_PARALLEL_ELEMENTS = 2**17  # torch keeps smaller operations on one thread


def select_device(wanted: str | torch.device | None = None) -> torch.device:
    """Return the device that is asked for, or by default a CUDA GPU if torch can use one.

    The caller is about to compute, so this also calls `share_cores`. Raises PoetError for a device that cannot be used.
    """
    share_cores()
    if wanted is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(wanted).partition(":")
    index = index or "0"
    if kind not in ("cpu", "cuda") or not index.isdecimal():
        raise PoetError(f"Poet runs on the devices cpu and cuda, and not on {wanted}")
    if kind == "cuda" and not (torch.cuda.is_available() and int(index) < torch.cuda.device_count()):
        raise PoetError(f"torch cannot use the device {wanted} on this machine")
    return torch.device(wanted)


def describe_device(device: torch.device) -> str:
    """Return the device with its GPU's name or its number of threads, for a log line."""
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"cpu (threads: {torch.get_num_threads()})"


def has_bf16(device: torch.device) -> bool:
    """Return whether bfloat16 is native on the device. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if torch.backends.cpu.get_cpu_capability() != "AVX512":  # which heeds ATEN_CPU_CAPABILITY, as the flags do not
        return False
    flags = torch.cpu.get_capabilities()
    return bool(flags.get("avx512_bf16") or flags.get("amx_tile"))


def operations_per_second() -> float:
    """Return the measured rate of a large matrix product, on the device and in the precision that training takes."""
    device = select_device()
    matrix = torch.ones(PROBE_SIZE, PROBE_SIZE, device=device)
    seconds = []
    with autocast(device):
        for _ in range(PROBE_REPEATS):
            start = time.perf_counter()
            (matrix @ matrix)[0, 0].item()  # which waits for a GPU
            seconds.append(time.perf_counter() - start)
    return 2 * PROBE_SIZE**3 / min(seconds)


def precision_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """Return the type that a precision names. "auto" is native bfloat16, or else float16 on a GPU, or else float32."""
    if precision != "auto":
        return PRECISIONS[precision]
    if has_bf16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" else torch.float32


def autocast(device: torch.device, precision: str = "auto") -> torch.autocast:
    """Return a context that computes in the type that `precision_dtype` gives."""
    dtype = precision_dtype(device, precision)
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


@torch.no_grad()
def widen_on_overflow(network: Any) -> Any:
    """Return a hub language model as it is, or in float32 if its activations do not fit its float16.

    A model that was trained in bfloat16 may outgrow float16. It then does so on any text, so a few tokens tell.
    """
    if network.dtype != torch.float16:
        return network
    logits = network(input_ids=torch.arange(PROBE_TOKENS, device=network.device)[None]).logits
    return network if logits.isfinite().all() else network.float()


def compute_dtype(device: torch.device) -> torch.dtype:
    """Return the type that a matrix product would be computed in right now."""
    enabled = torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if enabled else torch.float32


class PolledFlag:
    """Tells Python that a condition on a device has become true, without waiting for the device.

    From a GPU the news comes some polls late, so the condition must stay true.
    """

    def __init__(self, device: torch.device) -> None:
        # A GPU writes to pinned memory by itself, once its queue reaches the copy.
        self._on_host = torch.zeros((), dtype=torch.bool, pin_memory=device.type == "cuda")

    def poll(self, condition: torch.Tensor) -> bool:
        """Send for the condition's value, and return the latest value that has arrived."""
        return bool(self._on_host.copy_(condition, non_blocking=True))


@cache
def share_cores() -> None:
    """Keep torch's threads from spinning while other programs need the cores, for as long as this process lives.

    Between operations, OpenMP's threads spin. Alone that is fastest, but beside other programs it makes training tens
    of times slower. OpenMP reads its waiting policy only once, and another number of threads would give other weights.
    GNU's OpenMP does stop spinning while it has more threads than there are CPUs (see GOMP_SPINCOUNT in its manual),
    so idle threads are added while the machine is busy.
    """
    if not CPU_TIMES.exists():  # torch uses GNU's OpenMP on Linux alone
        return
    stop = threading.Event()
    watcher = threading.Thread(target=_watch_load, args=[stop], name="poet-cores", daemon=True)
    watcher.start()
    atexit.register(watcher.join)
    atexit.register(stop.set)


@contextmanager
def without_spinning() -> Iterator[None]:
    """Hold more idle OpenMP threads than there are CPUs, so that none spins.

    Each Python thread that has run a parallel operation holds a pool of OpenMP's threads until it ends.
    """
    release = threading.Event()

    def hold_pool() -> None:
        torch.ones(MIN_PARALLEL_ELEMENTS)
        release.wait()

    threads_per_pool = max(1, torch.get_num_threads() - 1)
    pools = math.ceil(len(os.sched_getaffinity(0)) / threads_per_pool)
    holders = [threading.Thread(target=hold_pool, daemon=True) for _ in range(pools)]
    for holder in holders:
        holder.start()
    try:
        yield
    finally:
        release.set()
        for holder in holders:
            holder.join()


def _watch_load(stop: threading.Event) -> None:
    polls = _poll_contention(stop)
    for is_contended in polls:
        if is_contended:
            with without_spinning():
                while next(polls, False):
                    pass


def _poll_contention(stop: threading.Event) -> Iterator[bool]:
    """Yield, for each interval until `stop`, whether torch and other programs together need more CPUs than exist."""
    cpus = os.sched_getaffinity(0)
    last_time = time.monotonic()
    last_usage = _cpu_seconds_of_others(cpus)
    while not stop.wait(LOAD_POLL_SECONDS):
        now = time.monotonic()
        usage = _cpu_seconds_of_others(cpus)
        cores_taken = (usage - last_usage) / (now - last_time)
        threads = torch.get_num_threads()
        yield threads > 1 and cores_taken + threads > len(cpus) + SPARE_CORES
        last_time = now
        last_usage = usage


def _cpu_seconds_of_others(cpus: set[int]) -> float:
    """Return the time that these CPUs have given to other processes."""
    names = {f"cpu{number}" for number in cpus}
    ticks = 0
    for line in CPU_TIMES.read_text().splitlines():
        name, *counts = line.split()
        if name in names:
            user, nice, system = map(int, counts[:3])
            ticks += user + nice + system
    return ticks / os.sysconf("SC_CLK_TCK") - time.process_time()
