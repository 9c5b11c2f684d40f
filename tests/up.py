"""`poet up`, running."""

import shlex
import subprocess

import psutil
from prefect.client.orchestration import SyncPrefectClient

from tests.support import environment, free_port, wait_until


class Up:
    def __init__(self, root, *options, **env):
        self.root, ports = root, [f"--{name}-port={free_port()}" for name in ("mlflow", "prefect", "s3")]
        command = ["poet", "up", *ports, *options]
        self.process = psutil.Popen(command, cwd=root, env=environment(**env), stdout=subprocess.PIPE, text=True)
        assert any("Ctrl-C" in line for line in self.process.stdout)
        self.env = dict(word.split("=", 1) for word in shlex.split((root / ".poet/env").read_text())[1::2])
        self.client = SyncPrefectClient(self.env["PREFECT_API_URL"], auth_string=self.env["PREFECT_API_AUTH_STRING"])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        started = self.process.children(recursive=True)
        self.process.terminate()
        self.process.wait(60)
        assert not psutil.wait_procs(started, 15)[1]

    def trigger(self, name, **parameters):
        deployment = self.client.read_deployment_by_name(f"poet/{name}")
        return self.client.create_flow_run_from_deployment(deployment.id, parameters=parameters).id

    def finish(self, run_id):
        wait_until(lambda: self.client.read_flow_run(run_id).state.is_final())
        return self.client.read_flow_run(run_id).state

    def summary(self, run_id):
        """Of a run that must complete."""
        assert self.finish(run_id).is_completed(), self.log()[-4000:]
        (artifact,) = (found for found in self.client.read_artifacts() if found.flow_run_id == run_id)
        return artifact.data

    def log(self):
        return (self.root / ".poet/logs/flows.log").read_text()
