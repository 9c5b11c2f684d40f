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

POLL_SECONDS = 0.1


class Cost(NamedTuple):
    """What a command took, and what it printed."""

    seconds: float
    private_megabytes: float  # the peak of the command's own process, without mapped files
    output: str


def private_megabytes(process: psutil.Process) -> float:
    """Return a process's resident memory without mapped files, or 0 if it has ended."""
    with suppress(psutil.NoSuchProcess):
        memory = process.memory_info()
        return float(memory.rss - memory.shared) / 1e6
    return 0


def run(folder: Path, module: str, *arguments: object, **env: str) -> Cost:
    """Run `python -m MODULE` in a folder, and return its cost. Raises RuntimeError with its output if it fails."""
    command = python(module, *map(str, arguments))
    log = folder / f".output-{os.getpid()}.txt"
    peak_megabytes = 0.0
    start = time.perf_counter()
    with log.open("w") as stream, child_process(command, folder, env, stdout=stream, stderr=stream) as process:
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            peak_megabytes = max(peak_megabytes, private_megabytes(watched))
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_SECONDS)
        seconds = time.perf_counter() - start

    output = log.read_text()
    log.unlink()
    if process.returncode:
        raise RuntimeError(output)
    return Cost(seconds, peak_megabytes, output)


@contextmanager
def server(folder: Path, *arguments: object) -> Iterator[psutil.Process]:
    """Start a `poet` command that serves, yield its process once it is ready, and stop it afterwards."""
    with child_process(python("poet", *map(str, arguments)), folder, stdout=subprocess.PIPE) as process:
        if not any("Ctrl-C" in line for line in process.stdout or ()):
            raise RuntimeError(f"poet {arguments[0]} did not start")
        try:
            yield psutil.Process(process.pid)
        finally:
            process.terminate()
            process.wait()
