"""What earlier releases stored still opens. Each archive in stored/ is named after the commit that wrote it."""

import json
from itertools import product

import pytest
import torch
from mlflow import MlflowClient

from poet import Captioner
from poet.catalog.items import load_items
from poet.features.store import FeatureStore
from poet.inference.scoring import caption_items
from poet.stages.train import make_job
from poet.tracking.location import local_uri
from poet.training.checkpoint import CheckpointStore
from poet.utils.files import read_json
from poet.utils.storage import Folder
from poet.workspace.layout import finished_cells
from tests.stored import unpack
from tests.support import poet, run, stages_run
from tests.toy import fit

CHAMPION = "models:/poet-shop@champion"
MIGRATED = ["d758295", "8f3dbf8", "dbbcf10"]  # `poet upgrade` rewrites the scripts of their registered versions
THROUGH_MLFLOW = f"""
import json, sys
import mlflow, pandas
if sys.argv[1] == "today's code":
    import poet
rows = pandas.read_json("captions.json")[["media", "aspects"]]
print(json.dumps(list(mlflow.pyfunc.load_model({CHAMPION!r}).predict(rows).caption)))
assert ("poet.details" in sys.modules) == (sys.argv[1] == "today's code")
"""


@pytest.fixture(params=[*MIGRATED, "a22b3c5"])
def workspace(request, tmp_path, monkeypatch):
    workspace = unpack(request.param, tmp_path)
    monkeypatch.chdir(workspace.root)
    return workspace


def model_folder(workspace):
    return workspace.outputs(workspace.cells()[0]).model


def recorded(workspace):
    return read_json(workspace.root / "captions.json")


@pytest.mark.parametrize("source", ["folder", "champion"])
def test_a_model_captions_as_it_did(workspace, source):
    captioner = Captioner.load(model_folder(workspace) if source == "folder" else None)
    for row in recorded(workspace):
        assert captioner.caption(row["media"], row["aspects"]) == row["caption"]


def test_the_features_give_those_captions_too(workspace):
    data = workspace.data("shop")
    store = FeatureStore(data.features)
    items = store.split(load_items(data.items), "train")[:6]
    captioner = Captioner.load(model_folder(workspace))
    captions = caption_items(captioner, items, lambda item: store[item.id])
    assert captions == [row["caption"] for row in recorded(workspace)]


def test_a_checkpoint_resumes_to_the_curve_of_the_undisturbed_run(workspace):
    job = make_job(workspace, workspace.cells()[0])
    (file,) = workspace.private.glob("checkpoints/*/checkpoint.pt")
    stored = torch.load(file)["history"]

    history = fit(job, CheckpointStore(Folder(file.parent))).history

    (undisturbed,) = finished_cells(workspace)
    assert len(stored) == 20
    assert history[:20] == stored
    expected = [epoch["val/loss"] for epoch in undisturbed.training.history]
    assert [epoch["val/loss"] for epoch in history] == pytest.approx(expected, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("workspace", "code", "command"),
    [
        *product(MIGRATED, ["its own code", "today's code"], ["upgrade"]),
        ("d758295", "its own code", "results"),
        ("a22b3c5", "today's code", "results"),
    ],
    indirect=["workspace"],
)
def test_mlflow_loads_the_registered_version(workspace, code, command):
    poet(command)  # any command notices that the workspace has moved
    output = run(workspace.root, "python", "-c", THROUGH_MLFLOW, code, MLFLOW_TRACKING_URI=local_uri(workspace))
    assert json.loads(output.splitlines()[0]) == [row["caption"] for row in recorded(workspace)]


@pytest.mark.slow
@pytest.mark.parametrize("workspace", ["d758295"], indirect=True)
def test_the_oldest_workspace_reproduces_before_and_after_an_upgrade_and_keeps_its_history(workspace, without_java):
    splits = {item.id: item.split for item in load_items(workspace.data("shop").items)}

    assert "every caption will need review; run `poet upgrade`" in run(workspace.root, "dvc", "repro", **without_java)

    client = MlflowClient(local_uri(workspace))
    first = client.get_model_version("poet-shop", "1")
    assert "weights.safetensors" in str(client.list_artifacts(first.run_id, "model"))
    assert int(client.get_model_version_by_alias("poet-shop", "champion").version) > 1  # with today's guard
    assert {item.id: item.split for item in load_items(workspace.data("shop").items)} == splits
    row = recorded(workspace)[0]
    assert row["caption"] in poet("caption", row["media"], "--aspects", row["aspects"])
    assert Captioner.load().detector is None

    poet("upgrade")
    output = run(workspace.root, "dvc", "repro", **without_java)
    assert stages_run(output) == ["details@shop", "train@shop-poet-0", "evaluate@shop-poet-0", "curves", "report"]
    assert Captioner.load().detector
