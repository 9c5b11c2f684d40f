"""One DVC stage as one Prefect task."""

import json
import re
import subprocess
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run
from prefect.utilities.urls import url_for
from ruamel.yaml import YAML, YAMLError

from poet.errors import PoetError
from poet.tracking.location import FLOW_RUN_VARIABLE
from poet.tracking.origin import FLOW_TAGS_VARIABLE
from poet.utils.processes import child_process, exit_reason, python, stop_group
from poet.utils.progress import is_progress_line
from poet.workspace.layout import START_FOLDER, Workspace

DATASET_STAGES = ("curate", "text", "part_media", "parts", "features", "details")
CELL_STAGES = ("train", "evaluate")
LINES_IN_ERROR = 12
_OWN_ERROR = re.compile(r"error: |[\w.]*(Error|Exception)\b")  # Poet's message, or the last line of a traceback

_running: set["subprocess.Popen[str]"] = set()


def preparation_stages(workspace: Workspace, until: str = "details") -> list[str]:
    """Return the stages that come before any training, in order, up to and including `until`."""
    dataset_stages = list(DATASET_STAGES[: DATASET_STAGES.index(until) + 1])
    if "details" in dataset_stages and not _has_stage(workspace, "details"):
        dataset_stages.remove("details")  # an older workspace gets it from `poet upgrade`
    stages = ["fingerprint"]
    if (workspace.root / f"{START_FOLDER}.dvc").exists():
        stages.append(f"{START_FOLDER}.dvc")
    for name in workspace.settings.matrix.datasets:
        raw_data = f"data/raw/{name}.dvc"
        if name in workspace.settings.rendered:
            stages.append(f"render@{name}")
        elif (workspace.root / raw_data).exists():
            stages.append(raw_data)
        stages += [f"{stage}@{name}" for stage in dataset_stages]
    return stages


def final_stages(workspace: Workspace) -> list[str]:
    """Return the stages that come after the cells, in order. An older workspace gets `curves` from `poet upgrade`."""
    return ["curves", "report", "publish"] if _has_stage(workspace, "curves") else ["report", "publish"]


def flow_run_tags() -> dict[str, str]:
    """Return the tags that lead from an MLflow run to this flow run."""
    tags = {"prefect.run": flow_run.name, "prefect.url": url_for("flow-run", obj_id=flow_run.id)}
    return {name: value for name, value in tags.items() if value}


def _has_stage(workspace: Workspace, name: str) -> bool:
    try:
        return name in YAML(typ="safe").load(workspace.root / "dvc.yaml")["stages"]
    except (OSError, YAMLError, KeyError, TypeError):
        return False  # DVC says what is wrong with the file, as soon as the first stage runs


@task(task_run_name="{stage}", cache_policy=NO_CACHE)
def reproduce(workspace: Workspace, stage: str, env: Mapping[str, str] | None = None) -> None:
    """Have DVC run one stage if it is stale. Raises PoetError if it fails."""
    run_command(workspace, stage, python("dvc", "--wait-for-lock", "repro", "--single-item", stage), env)


def run_command(
    workspace: Workspace, title: str, command: Sequence[str], env: Mapping[str, str] | None = None
) -> list[str]:
    """Run a command with its output in the flow run's log, and return its last lines.

    Raises a PoetError whose first line is the cause, if the command fails.
    """
    log = get_run_logger()
    tail = deque[str](maxlen=LINES_IN_ERROR)
    own_error = ""
    dvc_error = ""
    env = {**(env or {}), FLOW_RUN_VARIABLE: str(flow_run.id), FLOW_TAGS_VARIABLE: json.dumps(flow_run_tags())}
    with child_process(command, workspace.root, env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        _running.add(process)
        for line in filter(None, map(str.rstrip, process.stdout or ())):
            log.info("%s", line)
            if not is_progress_line(line):
                tail.append(line)
            if _OWN_ERROR.match(line):
                own_error = line.removeprefix("error: ")
            elif line.startswith("ERROR: "):
                dvc_error = line.removeprefix("ERROR: ")
        process.wait()
    _running.discard(process)
    if process.returncode:
        cause = own_error or dvc_error or exit_reason(process.returncode)
        context = [line for line in tail if line != f"error: {cause}"]
        raise PoetError("\n".join([f"{title} failed: {cause}", *context]))
    return list(tail)


def stop_stages() -> None:
    """Stop the stages that other threads are running, which a cancellation does not reach."""
    processes = list(_running)
    with ThreadPoolExecutor(len(processes) or 1) as pool:  # together, since Prefect kills a cancelled run after 30 s
        list(pool.map(stop_group, processes))
