"""`import poet` sets nothing, and yet no library that Poet loads, and no process that it starts, has telemetry on."""

import json
import os
import subprocess
import sys

import pytest

from poet.utils.environment import TELEMETRY_OFF, configure_process
from poet.utils.processes import child_process
from tests.support import ROOT

HUGE_PAGES = "THP_MEM_ALLOC_ENABLE"
EVERY_SWITCH = TELEMETRY_OFF | {HUGE_PAGES: "1"}

# Ends the program at its first import of a library that reads a switch, and prints the environment at that moment.
STOP_AT_FIRST_LIBRARY = """
import json, os, sys

class Stop:
    def find_spec(self, name, *_):
        if name in {libraries}:
            print(json.dumps(dict(os.environ)), flush=True)
            os._exit(0)

sys.meta_path.insert(0, Stop())
"""
SERVICE_LIBRARIES = ["ray", "mlflow", "prefect", "s3fs", "botocore", "huggingface_hub", "transformers"]


@pytest.fixture(autouse=True)
def unset(monkeypatch):
    for name in EVERY_SWITCH:
        monkeypatch.delenv(name)


def run_python(code, folder):
    """Return the JSON on a program's last line."""
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def environment_at_first_import(code, libraries, folder):
    return run_python(STOP_AT_FIRST_LIBRARY.format(libraries=libraries) + code, folder)


def test_importing_poet_changes_no_variable(tmp_path):
    code = """
import json, os
before = dict(os.environ)
from poet import Captioner, PoetError, Wishes
print(json.dumps(sorted(os.environ.items() - before.items())))
"""
    assert run_python(code, tmp_path) == []


ENTRY_POINTS = {
    "poet": "from poet.cli import app; app.app = lambda: __import__('torch'); app.main()",
    "stages": "from poet.stages.__main__ import main; main('train', 'sample', 'poet', '0')",
    "flows": "import flows.pipeline",
    "benchmarks": "import benchmarks, torch",
    "training worker": "import poet.cluster.training",
    "captioning worker": "from poet.cluster.captioning import _caption_rows; _caption_rows([], None)",
}


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_an_entry_point_sets_every_switch_before_torch_or_a_service_is_imported(name, bare):
    found = environment_at_first_import(ENTRY_POINTS[name], ["torch", *SERVICE_LIBRARIES], bare)
    assert EVERY_SWITCH.items() <= found.items()


LIBRARY_CALLS = {
    "hub": "from poet.utils.hub import hub_snapshot; hub_snapshot('owner/name', 'main', [], [])",
    "s3": "from poet.utils.storage import Folder; Folder('s3://shop').read('a')",
    "s3fs": "from poet.utils.storage import file_system; file_system('s3://shop')",
    "mlflow": "from poet import Captioner; Captioner.load()",
    "pyfunc": "import poet.tracking.pyfunc",
    "ray": "import poet.cluster.connection",
}


@pytest.mark.parametrize("name", LIBRARY_CALLS)
def test_the_library_turns_telemetry_off_before_it_imports_a_service(name, bare):
    found = environment_at_first_import(LIBRARY_CALLS[name], SERVICE_LIBRARIES, bare)
    assert TELEMETRY_OFF.items() <= found.items()


def test_the_hubs_client_is_silenced_even_if_it_was_imported_first(tmp_path, monkeypatch):
    import huggingface_hub.constants

    from poet.utils.hub import hub_snapshot

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: tmp_path)
    hub_snapshot("owner/name", "main", [], [])
    assert huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY


def test_a_child_process_has_telemetry_off(tmp_path):
    with child_process(["env"], tmp_path, stdout=subprocess.PIPE) as child:
        lines = child.stdout.read().splitlines()
    assert {f"{name}={value}" for name, value in TELEMETRY_OFF.items()} <= set(lines)


def test_a_value_that_the_user_has_set_stays(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
    monkeypatch.setenv(HUGE_PAGES, "0")
    configure_process()
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "false"
    assert os.environ[HUGE_PAGES] == "0"


def test_numpys_threads_do_not_spin_after_a_product(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENBLAS_THREAD_TIMEOUT")
    code = """
import ctypes, json
from poet.utils.environment import configure_process
configure_process()
import numpy, threadpoolctl
files = [pool["filepath"] for pool in threadpoolctl.threadpool_info() if pool["internal_api"] == "openblas"]
print(json.dumps([ctypes.CDLL(file).openblas_thread_timeout() for file in files]))
"""
    assert set(run_python(code, tmp_path)) == {18}


def test_loading_makes_no_full_collection_and_young_cycles_are_still_freed(tmp_path):
    code = """
import gc, json, weakref
from poet.utils.environment import configure_process
configure_process()

class Node: ...
node = Node()
node.itself = node
cycle = weakref.ref(node)
del node

before = gc.get_stats()[2]["collections"]
libraries = [[] for _ in range(500_000)]
print(json.dumps([gc.get_stats()[2]["collections"] - before, cycle() is None]))
"""
    assert run_python(code, tmp_path) == [0, True]


def test_the_docker_image_has_every_switch():
    dockerfile = (ROOT / "infra/Dockerfile").read_text().replace('""', "")
    assert {f"{name}={value}" for name, value in TELEMETRY_OFF.items()} <= set(dockerfile.split())
