"""Running Poet as a user does."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from ruamel.yaml import YAML
from typer.testing import CliRunner

from poet.cli.app import app

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
BIN = Path(sys.executable).parent


def environment(**extra):
    return {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **extra}


def run(folder, *command, ok=True, **env):
    """Everything that the command printed."""
    done = subprocess.run(
        list(map(str, command)), cwd=folder, env=environment(**env), capture_output=True, text=True, timeout=900
    )
    output = done.stdout + done.stderr
    assert (done.returncode == 0) == ok, output
    return output


def poet(*arguments):
    """In this process, which is quicker. Gives standard output, or raises the command's error."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def set_params(folder, **sections):
    yaml = YAML()
    params = yaml.load(folder / "params.yaml")
    for section, values in sections.items():
        params[section].update(values)
    yaml.dump(params, folder / "params.yaml")


def stages_run(output):
    """Those of `dvc repro` that ran, less the two that always do."""
    names = [line.split("'")[1] for line in output.splitlines() if line.startswith("Running stage")]
    return [name for name in names if name not in ("fingerprint", "publish")]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.3)


def listening(process):
    """The addresses on which a process and all that it started listen."""
    found = set()
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            found |= {c.laddr for c in member.net_connections() if c.status == psutil.CONN_LISTEN}
    return found


def on_loopback(addresses):
    return bool(addresses) and {address.ip for address in addresses} <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def commit(root):
    run(root, "git", "add", ".")
    run(root, "git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "A run")
