"""A family that is no CaptionModel as a cell, and an entry's own `train` and `model` keys."""

import shutil

import pytest
from mlflow import MlflowClient

from poet import PoetError
from poet.models.registry import ModelSpec
from poet.settings import load_settings
from poet.tracking.location import local_uri
from poet.utils.files import read_json
from poet.workspace.layout import Workspace
from tests.chat_server import KEY
from tests.shop import small_workspace
from tests.support import ROOT, poet, run, set_params
from tests.tracking.support import reproduce


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"train": {"lr": -1}}, "models.poet.train.lr: Input should be greater than 0"),
        ({"model": {"depth": 3}}, "models.poet.model.depth: no such setting"),
        ({"lr": 0.1}, "models.poet.lr: no such setting; .* write train: {lr: 0.1}"),
    ],
)
def test_a_wrong_override_is_named(bare, entry, message):
    set_params(bare, models={"poet": entry})
    with pytest.raises(PoetError, match=message):
        ModelSpec.from_settings("poet", load_settings(bare / "params.yaml").models["poet"], bare).completed()


@pytest.mark.slow
def test_another_family_and_overrides_go_through_the_pipeline(
    tmp_path, small_shop, tiny_backbone, without_java, monkeypatch, capsys, chat_server
):
    root = small_workspace(tmp_path / "w", tiny_backbone, "--catalog", small_shop / "catalog.csv")
    shutil.copy(ROOT / "tests/inference/template_family.py", root)
    models = {
        "template": {"base": "template_family.py:TEMPLATES", "ignore": ["尺码"]},
        "poet": {"train": {"epochs": 1, "lr": 0.0001}, "model": {"width": 8}},
        "chat": {"base": "openai:writer", "style": "简洁", "frames": 0},
    }
    chat_server.script = lambda _: "欢迎选购。"
    monkeypatch.chdir(root)
    monkeypatch.setenv("PATH", without_java["PATH"])
    run(root, "dvc", "repro", "features")

    reproduce(root, list(models), models=models)
    output = capsys.readouterr().out

    assert read_json(root / "models/shop/poet/0/model.json")["sizes"]["width"] == 8
    assert len(read_json(root / "models/shop/poet/0/training.json")["history"]) == 1
    client = MlflowClient(local_uri(Workspace(root)))
    experiment = client.get_experiment_by_name("shop (synthetic)").experiment_id
    params = {found.data.tags["model"]: found.data.params for found in client.search_runs([experiment])}
    assert {name: params[name]["train.lr"] for name in models} == {"poet": "0.0001", "template": "0.02", "chat": "0.02"}

    assert "尺码" not in str(read_json(root / "models/shop/template/0/templates.json"))
    assert "(shop/template/0) is the first champion" in output
    assert "nearest" not in output  # the advice on the look-up is for when it wins
    command = ["caption", small_shop / "videos/00000.mp4", "--aspects", "材质:真丝|风格:复古"]
    assert "真丝面料光滑亲肤，拍照很有韵味。" in run(root, "poet", *command)  # a process that knows no such family
    assert "真丝" not in poet(*command, "--ban", "真丝")

    assert params["chat"]["model.base"] == "openai:writer" and "shop/chat/0: writer used" in output
    assert all("简洁" in str(request) for request in chat_server.requests)
    stored = b"".join(file.read_bytes() for file in root.rglob("*") if file.is_file())
    assert KEY.encode() not in stored and chat_server.url.encode() not in stored

    assert poet(*command, "--model", "openai:other").startswith("欢迎选购。")  # which borrows from the workspace
    *examples, last = chat_server.requests[-1]["messages"]
    assert len(examples) == 6 and last["content"][0]["type"] == "image_url"
    assert poet("tag", command[1], "--model", "openai:other", "--json").startswith('{"tags"')
