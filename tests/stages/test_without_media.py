"""From a catalogue of aspects and drafts to captions, with no backbone."""

import json
from itertools import product

import pytest
from PIL import Image

from poet import Captioner, PoetError
from poet.details.caption import Reason
from poet.features.store import FeatureStore
from poet.inference.captioner import LoadOptions
from poet.inference.notes import DRAFTS_NOTE
from poet.inference.trained import export_model
from poet.stages import curate, details, evaluate, features, fingerprint, part_media, parts, report, text, train
from poet.utils.files import read_json_lines
from poet.workspace.creation import TEMPLATES
from poet.workspace.layout import Workspace
from tests.support import poet, set_params

PRODUCTS = list(product(("Red", "Blue", "Green"), ("dress", "coat", "hat"), ("cotton", "wool")))
ASPECTS = "colour:Blue|type:coat|material:wool"
CAPTION = "Blue coat in wool."


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    root = tmp_path_factory.mktemp("aspects")
    for template, name in (("params.yaml", "params.yaml"), ("pipeline.yaml", "dvc.yaml")):
        (root / name).write_bytes((TEMPLATES / template).read_bytes())
    set_params(root, datasets={"shop": {}}, filter={"enabled": False}, vision={"backbone": "never/downloaded"})
    set_params(root, matrix={"datasets": ["shop"], "models": ["poet-plus", "nearest"]})
    set_params(root, model={"width": 32}, train={"epochs": 15, "batch_size": 8, "lr": 0.02, "workers": 1})
    workspace = Workspace(root)
    raw = workspace.data("shop").raw
    raw.mkdir(parents=True)
    lines = ["id,aspects,caption,split,doubts"]
    for number, (split, (colour, kind, material)) in enumerate(product(("train", "train", "val", "test"), PRODUCTS)):
        aspects = f"colour:{colour}|type:{kind}|material:{material}"
        lines.append(f"{number},{aspects},{colour} {kind} in {material}.,{split},")
    (raw / "catalog.csv").write_text("\n".join(lines))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("poet.evaluation.metrics.has_java", lambda: False)
        fingerprint.run(workspace)
        for stage in (curate, text, part_media, parts, features, details):
            stage.run(workspace, "shop")
        for cell in workspace.cells():
            train.run(workspace, cell)
            evaluate.run(workspace, cell)
        report.run(workspace)
    return workspace


@pytest.fixture
def model(workspace):
    return workspace.root / "models/shop/nearest/0"


@pytest.mark.parametrize("name", ["poet-plus", "nearest"])
def test_an_exported_model_writes_from_the_aspects_and_says_so(name, workspace, tmp_path):
    assert len(FeatureStore(workspace.data("shop").features)["0"]) == 0
    captioner = Captioner.load(export_model(workspace.root / f"models/shop/{name}/0", tmp_path, LoadOptions()))
    (caption,) = captioner.describe(None, ASPECTS)
    assert caption.text == CAPTION
    assert [doubt.reason for doubt in caption.doubts] == [Reason.NO_MEDIA.in_language("en")]
    assert captioner.caption([], "colour:Red|type:hat|material:cotton") == "Red hat in cotton."
    with pytest.raises(PoetError, match="no aspects to write from"):
        captioner.caption(None)


def test_the_command_needs_no_media(model):
    reply = json.loads(poet("caption", "--aspects", ASPECTS, "--model", model, "--json"))
    assert (reply["caption"], reply["needs_review"], reply["note"]) == (CAPTION, True, DRAFTS_NOTE)
    with pytest.raises(PoetError, match="name a product's media, its --aspects"):
        poet("caption", "--model", model)


def test_a_photo_is_left_unread_and_a_missing_one_is_still_an_error(model, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg")
    (tmp_path / "c.csv").write_text(f"id,media,aspects\n1,,{ASPECTS}\n2,a.jpg,{ASPECTS}\n3,gone.jpg,{ASPECTS}\n4,,\n")
    poet("caption", tmp_path / "c.csv", "--model", model, "--out", tmp_path / "out.jsonl")
    bare, shown, gone, empty = read_json_lines(tmp_path / "out.jsonl")
    assert (bare["caption"], bare["note"]) == (CAPTION, DRAFTS_NOTE)
    assert shown["unread_media"] == ["a.jpg: this model was trained without media"]
    assert shown["doubts"] == bare["doubts"]
    assert "no such file" in gone["error"]
    assert "no aspects" in empty["error"]


def test_scores_against_drafts_say_so(workspace, monkeypatch):
    monkeypatch.chdir(workspace.root)
    assert "test items are model-written" in poet("results")
    assert "test items are model-written" in (workspace.root / "reports/report.html").read_text()
