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

from poet.utils.environment import silence_telemetry

SECONDS_TO_STOP = 10
POLL_SECONDS = 0.05
SIGNAL_EXIT_BASE = 128  # shells report a death by signal N as status 128 + N


def python(module: str, *arguments: str) -> list[str]:
    """Return the command that runs a module with this Python."""
    return [sys.executable, "-m", module, *arguments]


def exit_reason(code: int) -> str:
    """Return a failed process's return code in words."""
    if code < 0:
        return f"it was ended by signal {-code} ({signal.strsignal(-code)})"
    return f"its exit status was {code}"


@contextmanager
def child_process(
    command: Sequence[str], folder: Path, env: Mapping[str, str] | None = None, **streams: Any
) -> Iterator["subprocess.Popen[str]"]:
    """Run a command in a process group of its own, and stop that group when the block ends.

    The command gets this process's environment and `env`, with telemetry off and this Python first on the path.
    """
    silence_telemetry()
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    process = subprocess.Popen(
        command,
        cwd=folder,
        env={**os.environ, "PATH": path, **(env or {})},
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
    """Terminate a process and its group, and kill whatever is left after SECONDS_TO_STOP."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        deadline = time.monotonic() + SECONDS_TO_STOP
        while time.monotonic() < deadline:
            process.poll()
            os.killpg(process.pid, 0)  # raises once the group is empty
            time.sleep(POLL_SECONDS)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def unwind_on_terminate() -> None:
    """Have SIGTERM and a closed terminal run the `finally` blocks, as Ctrl-C does."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # nohup keeps its meaning
            signal.signal(number, lambda received, _: sys.exit(SIGNAL_EXIT_BASE + received))
