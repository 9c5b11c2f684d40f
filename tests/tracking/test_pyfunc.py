"""A registered version as MLflow runs it."""

import ast
import base64
import subprocess

import httpx
import pytest

from poet.tracking.location import local_uri
from poet.utils.processes import child_process
from poet.workspace.layout import Workspace
from tests.media_server import media_server
from tests.support import free_port
from tests.tracking.support import ASPECTS, PHOTO, reproduce

pytestmark = pytest.mark.slow


def test_mlflows_server_takes_content_and_no_path_and_obeys_the_shops_words(root):
    with (root / "params.yaml").open("a") as params:
        params.write("guard: {banned: [柔软]}\n")
    reproduce(root, ["nearest"])
    port = free_port()
    address = f"http://127.0.0.1:{port}"
    command = f"mlflow models serve -m models:/poet-shop@champion --env-manager local --port {port}".split()

    def ask(**row):
        return httpx.post(f"{address}/invocations", json={"dataframe_records": [row]}, timeout=60, trust_env=False)

    env = {"MLFLOW_TRACKING_URI": local_uri(Workspace(root))}
    with child_process(command, root, env, stderr=subprocess.PIPE) as server, media_server() as other:
        assert any("Uvicorn running" in line for line in server.stderr)
        by_content = ask(content=base64.b64encode((root / PHOTO).read_bytes()).decode(), aspects=ASPECTS)
        by_path = ask(media=str(root / PHOTO))
        by_url = ask(media=other.url("/a.jpg", (root / PHOTO).read_bytes()))
        by_aspects = ask(aspects=ASPECTS)
    (row,) = by_content.json()["predictions"]
    assert row["caption"] == "这款蓝色连衣裙。"
    assert 0 <= row["confidence"] <= 1 and row["needs_review"] is bool(row["doubts"])
    assert by_path.status_code == 400 and "reads no paths" in by_path.text
    assert by_url.status_code == 400 and not other.connections
    assert by_aspects.json()["predictions"][0]["doubts"][0]["reason"] == "没有图片或视频，仅根据属性撰写"


def test_a_version_stores_a_script_that_only_names_poets_class(root):
    reproduce(root, ["nearest"])
    (script,) = root.glob(".poet/mlflow/artifacts/**/artifacts/*.py")
    _, *statements = ast.parse(script.read_text()).body
    assert list(map(ast.unparse, statements)) == [
        "from mlflow.models import set_model",
        "from poet.tracking.pyfunc import PoetModel",
        "set_model(PoetModel())",
    ]
