"""A head and two nodes that share only a bridge. The nodes see neither the workspace nor Poet's code."""

import os
import secrets
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from poet.utils.processes import python
from poet.workspace.services import Services, make_bucket, start_s3
from tests.support import ROOT, environment, run, wait_until

HEAD = "10.77.0.1"
NOBODY = 65534
MLFLOW = "http://127.0.0.1:5000"


class Lab(Services):
    def __init__(self, workspace):
        super().__init__(workspace)
        self.ray = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
        }
        self.s3 = {}
        self.env = {}

    def stop(self, name):
        """Kill a service and all that it started, as a power cut would."""
        service = self.running.pop(name)
        process = psutil.Process(service.pid)
        for member in (*process.children(recursive=True), process):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        service.wait()

    def start_all(self, patch):
        run(".", "sh", "-ec", f"ip link add lab type bridge; ip address add {HEAD}/24 dev lab; ip link set lab up")
        self.callback(run, ".", "ip", "link", "delete", "lab")
        self._start_postgres()
        self.s3 = start_s3(self, 8333, HEAD)
        for name, value in self.s3.items():
            patch.setenv(name, value)
        self.start_mlflow()
        home = self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        self.callback(Path("/tmp/ray/ray_current_cluster").unlink, missing_ok=True)  # where the head leaves its address
        head = f"ray start --head --block --num-cpus=0 --include-dashboard=false --node-ip-address={HEAD}"
        self.start("head", [*head.split(), "--object-store-memory=200000000"], self.ray | {"HOME": home})
        # A killed driver leaves Ray Train's PlacementGroupCleaner, which outlives a gentler stop and goes on listening.
        self.callback(self.stop, "head")
        wait_until(lambda: "Ray runtime started" in self._log_path("head").read_text() or self.check(), 120)
        for number in (2, 3):
            self.start_node(number)
        make_bucket(self)
        self.wait_for(f"{MLFLOW}/health")
        self.env = self.s3 | self.ray | {"RAY_ADDRESS": f"{HEAD}:6379", "MLFLOW_TRACKING_URI": MLFLOW}

    def _start_postgres(self):
        programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        folder = self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        os.chown(folder, NOBODY, NOBODY)
        as_nobody = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        options = ["--username=poet", "--auth=trust", "--encoding=UTF8", "--no-sync"]
        run("/", *as_nobody, programs / "initdb", *options, folder)
        server = [str(programs / "postgres"), "-D", folder, "-k", folder, "-h", "127.0.0.1"]
        self.start("postgres", [*as_nobody, "env", "-C", "/", *server], {})
        wait_until(lambda: subprocess.run([programs / "pg_isready", "-qh", "127.0.0.1"]).returncode == 0, 30)

    def start_mlflow(self):
        store = "--backend-store-uri=postgresql+psycopg2://poet@127.0.0.1/postgres"
        command = python("mlflow", "server", "--workers=1", store, "--artifacts-destination=s3://poet/mlflow")
        self.start("mlflow", command, {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})

    def start_node(self, number, gpus=0):
        name = f"node{number}"
        link = f"v{secrets.token_hex(3)}"
        scratch = self.workspace.root.parent
        script = f"""
            until ip link show {link} > /dev/null 2>&1; do sleep 0.1; done
            ip address add 10.77.0.{number}/24 dev {link}; ip link set {link} up; ip link set lo up
            for hidden in {scratch} /tmp/ray /dev/shm {ROOT}/poet; do mount -t tmpfs none $hidden; done
            export HOME={scratch}/home; mkdir $HOME; cd $HOME; echo {{}} > ray_bootstrap_config.yaml
            exec ray start --block --address={HEAD}:6379 --node-ip-address=10.77.0.{number} --num-cpus=1 \
                --num-gpus={gpus} --object-store-memory=200000000
        """
        keys = {name: value for name, value in self.s3.items() if name.startswith("AWS_")}
        self.start(name, ["unshare", "--net", "--mount", "sh", "-ec", script], environment(**keys, **self.ray))
        pid = self.running[name].pid
        wait_until(lambda: Path(f"/proc/{pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink(), 10)
        run(
            ".",
            "sh",
            "-ec",
            f"ip link add b{link} type veth peer name {link} netns {pid}; ip link set b{link} master lab up",
        )
        wait_until(lambda: "Ray runtime started" in self._log_path(name).read_text() or self.check(), 120)

    def workers(self, number, title):
        """Return that node's Ray workers whose process title holds this."""
        members = psutil.Process(self.running[f"node{number}"].pid).children(recursive=True)
        return [process for process in members if title in " ".join(process.as_dict(["cmdline"])["cmdline"] or ())]
