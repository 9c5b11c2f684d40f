"""Child processes that end, with all that they started, when their parent is done with them."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

SECONDS_TO_STOP = 10


def python(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-m", module, *arguments]


def exit_reason(code: int) -> str:
    """A failed process's return code in words."""
    return f"it was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"its exit status was {code}"


@contextmanager
def child_process(
    command: Sequence[str], folder: Path, env: Mapping[str, str] = {}, **streams: Any
) -> Iterator["subprocess.Popen[str]"]:
    """In a process group of its own, with this Python first on the path."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    process = subprocess.Popen(
        command,
        cwd=folder,
        env={**os.environ, "PATH": path, **env},
        stdin=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
        **streams,
    )
    try:
        yield process
    finally:
        stop_group(process)


def stop_group(process: "subprocess.Popen[str]") -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        deadline = time.monotonic() + SECONDS_TO_STOP
        while time.monotonic() < deadline:
            process.poll()
            os.killpg(process.pid, 0)  # raises once the group is empty
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def unwind_on_terminate() -> None:
    """Have SIGTERM and a closed terminal run the `finally` blocks, as Ctrl-C does."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # nohup keeps its meaning
            signal.signal(number, lambda received, _: sys.exit(128 + received))
