"""Asks MLflow's server which page to open. MLflow's client would take seconds to import, and retry for minutes."""

import json
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from http.client import HTTPException
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

from poet.errors import PoetError
from poet.tracking.location import SYNTHETIC_SUFFIX
from poet.workspace.layout import Workspace

SECONDS_TO_ANSWER = 10


def first_experiment(workspace: Workspace, address: str, env: Mapping[str, str]) -> str:
    """Return the id of the first data set's experiment, or "" if it has none yet or the server does not say."""
    for suffix in ("", SYNTHETIC_SUFFIX):
        with suppress(PoetError, OSError, HTTPException, ValueError, KeyError):
            return _experiment_id(address, workspace.settings.matrix.datasets[0] + suffix, env)
    return ""


def _experiment_id(address: str, name: str, env: Mapping[str, str]) -> str:
    request = Request(f"{address.rstrip('/')}/api/2.0/mlflow/experiments/get-by-name?experiment_name={quote(name)}")
    if "MLFLOW_TRACKING_PASSWORD" in env:
        login = f"{env['MLFLOW_TRACKING_USERNAME']}:{env['MLFLOW_TRACKING_PASSWORD']}"
        request.add_unredirected_header("Authorization", f"Basic {b64encode(login.encode()).decode()}")
    with build_opener(ProxyHandler({})).open(request, timeout=SECONDS_TO_ANSWER) as response:
        return json.load(response)["experiment"]["experiment_id"]
