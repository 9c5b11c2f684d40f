"""Running Poet's commands as a user does, and watching what they cost."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from poet.utils.processes import child_process, python


class Cost(NamedTuple):
    seconds: float
    private_megabytes: float  # the peak of the command's own process, without mapped files
    output: str


def private_megabytes(process: psutil.Process) -> float:
    with suppress(psutil.NoSuchProcess):
        memory = process.memory_info()
        return float(memory.rss - memory.shared) / 1e6
    return 0


def run(folder: Path, module: str, *arguments: object, **env: str) -> Cost:
    start, peak, log = time.perf_counter(), 0.0, folder / f".output-{os.getpid()}.txt"
    with (
        log.open("w") as stream,
        child_process(python(module, *map(str, arguments)), folder, env, stdout=stream, stderr=stream) as process,
    ):
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            peak = max(peak, private_megabytes(watched))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
        seconds = time.perf_counter() - start
    output = log.read_text()
    log.unlink()
    if process.returncode:
        raise RuntimeError(output)
    return Cost(seconds, peak, output)


@contextmanager
def server(folder: Path, *arguments: object) -> Iterator[psutil.Process]:
    with child_process(python("poet", *map(str, arguments)), folder, stdout=subprocess.PIPE) as process:
        if not any("Ctrl-C" in line for line in process.stdout or ()):
            raise RuntimeError(f"poet {arguments[0]} did not start")
        try:
            yield psutil.Process(process.pid)
        finally:
            process.terminate()
            process.wait()
