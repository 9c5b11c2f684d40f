"""`poet up` and `poet ui`, running."""

import re
import shlex
import subprocess

import psutil
from prefect.client.orchestration import SyncPrefectClient

from tests.support import environment, free_port, wait_until


def exported(file):
    """Return the variables that a shell script exports."""
    lines = (line for line in file.read_text().splitlines() if line.startswith("export "))
    return dict(shlex.split(line)[1].split("=", 1) for line in lines)


class Running:
    """A command that has started its servers. Leaving the block stops it, and checks that nothing is left."""

    def __init__(self, root, *arguments, **env):
        self.root = root
        self.printed = ""
        self.process = psutil.Popen(
            ["poet", *arguments], cwd=root, env=environment(**env), stdout=subprocess.PIPE, text=True
        )
        while "Ctrl-C" not in self.printed:
            line = self.process.stdout.readline()
            assert line, self.printed
            self.printed += line

    def __enter__(self):
        return self

    def __exit__(self, *_):
        started = self.process.children(recursive=True)
        self.process.terminate()
        self.process.wait(60)
        assert not psutil.wait_procs(started, 15)[1]


class Ui(Running):
    def __init__(self, root, **env):
        port = free_port()
        super().__init__(root, "ui", f"--mlflow-port={port}", **env)
        self.address = f"http://127.0.0.1:{port}"

    @property
    def login(self):
        return re.search(r"user: (\S+)  password: (\S+)", self.printed).groups()


class Up(Running):
    def __init__(self, root, *options, **env):
        ports = [f"--{name}-port={free_port()}" for name in ("mlflow", "prefect", "s3")]
        super().__init__(root, "up", *ports, *options, **env)
        self.env = exported(root / ".poet/env")
        self.client = SyncPrefectClient(self.env["PREFECT_API_URL"], auth_string=self.env["PREFECT_API_AUTH_STRING"])

    def trigger(self, name, **parameters):
        deployment = self.client.read_deployment_by_name(f"poet/{name}")
        return self.client.create_flow_run_from_deployment(deployment.id, parameters=parameters).id

    def finish(self, run_id):
        wait_until(lambda: self.client.read_flow_run(run_id).state.is_final())
        return self.client.read_flow_run(run_id).state

    def summary(self, run_id):
        """Wait for a run, which must complete, and return its summary."""
        assert self.finish(run_id).is_completed(), self.log()[-4000:]
        return self.record(run_id)

    def record(self, run_id):
        """Return the summary of a run that has ended."""
        (artifact,) = (found for found in self.client.read_artifacts() if found.flow_run_id == run_id and found.key)
        return artifact.data

    def log(self):
        return (self.root / ".poet/logs/flows.log").read_text()
