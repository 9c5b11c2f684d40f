"""`poet compare`, and what `poet results` and the report say of the version that is serving."""

import json
import re
import shutil
from dataclasses import replace

import pytest
from mlflow import MlflowClient

from poet import PoetError
from poet.catalog.items import Item, load_items, save_items
from poet.evaluation.records import EvaluationRecord
from poet.stages import evaluate, report
from poet.tracking.held_out import unseen_rows
from poet.tracking.location import local_uri
from poet.tracking.serving import write_serving_note
from poet.utils.files import read_json, write_json
from poet.workspace.layout import Workspace, finished_cells
from tests.stored import unpack
from tests.support import poet
from tests.tracking.support import champion

FOLDER = "models/shop/poet-plus/0"


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A stored workspace whose one cell is version 1, and champion."""
    workspace = unpack("dbbcf10", tmp_path)
    monkeypatch.chdir(workspace.root)
    return workspace


def held_out(workspace):
    return [item for item in load_items(workspace.data("shop").items) if item.split != "train"]


def copy_of_the_model(workspace, also_trained_on=()):
    folder = shutil.copytree(FOLDER, workspace.root / "other", copy_function=shutil.copyfile)
    marks = [mark for item in also_trained_on for mark in item.identity_hashes()]
    write_json(folder / "trained_on.json", read_json(folder / "trained_on.json") + marks)
    return folder


def test_a_version_its_alias_its_run_and_its_folder_are_one_model(workspace):
    by_number = json.loads(poet("compare", "1", champion(workspace.root).run_id, "--json"))
    assert (by_number["verdict"], by_number["a"]["model"]) == ("same captions", "models:/poet-shop/1")
    assert by_number["a"]["CIDEr"] == by_number["b"]["CIDEr"] > 0
    assert sum(by_number["rows"].values()) == len(held_out(workspace))

    output = poet("compare", "champion", FOLDER, "--split", "test")
    assert "models:/poet-shop/1" in output and "Verdict: same captions" in output and "validation" not in output


@pytest.mark.parametrize("order", [(FOLDER, "other"), ("other", FOLDER)])
def test_no_row_that_either_model_was_trained_on_is_scored(workspace, order):
    new, *seen = held_out(workspace)
    tokenizer = copy_of_the_model(workspace, seen) / "codec.json"
    tokenizer.write_text(tokenizer.read_text().replace("连衣裙", "衬衫"))

    result = json.loads(poet("compare", *order, "--json"))
    (pair,) = result["changed_most"]
    assert (pair["id"], result["left_out"]["trained_on"]) == (new.id, len(seen))
    assert ("衬衫" in pair["b"]) == (result["difference"]["value"] < 0) == (order[1] == "other")
    assert (result["verdict"], result["difference"]["low"]) == ("too few to tell", None)


def test_it_refuses_models_that_it_cannot_compare_fairly(workspace):
    folder = copy_of_the_model(workspace, held_out(workspace))
    with pytest.raises(PoetError, match="was trained on each of the"):
        poet("compare", FOLDER, folder)

    (folder / "trained_on.json").unlink()
    for name in (folder, "owner/model", "openai:model"):
        with pytest.raises(PoetError, match="no record of the products that it was trained on"):
            poet("compare", FOLDER, name)
    with pytest.raises(PoetError, match=r"poet-shop has no version 7; its versions are \[1\]"):
        poet("compare", "7", FOLDER)


def test_a_row_is_known_by_its_id_or_its_picture_but_not_by_a_size_chart():
    def product(name, picture):
        return Item(name, [], [], [], digests=[picture, "size chart"])

    train = [product("a", "a.jpg")]
    seen = {mark for item in (*train, product("b", "b.jpg")) for mark in item.identity_hashes()}
    rows = [product("b", "retaken.jpg"), product("renamed", "b.jpg"), product("c", "c.jpg")]
    assert unseen_rows(rows, seen, train) == rows[-1:]


def test_results_say_whether_the_scores_are_those_of_the_version_that_is_serving(workspace):
    assert "poet-shop version 1 is serving. It is poet-plus seed 0" in poet("results")

    (done,) = finished_cells(workspace)
    path = workspace.outputs(done.cell).evaluation
    replace(EvaluationRecord.load(path), test=done.evaluation.test | {"CIDEr": 1.0}).save(path)
    assert re.search(f"version 1 is serving. These scores are NOT its own.*compare champion {FOLDER}", poet("results"))

    report.run(workspace)
    write_serving_note(workspace, finished_cells(workspace))
    (address,) = re.findall(r'<object [^>]*data="(.*?)"', workspace.report.read_text())
    assert "version 1 is serving. These scores are NOT its own" in (workspace.report.parent / address).read_text()

    MlflowClient(local_uri(workspace)).delete_registered_model_alias("poet-shop", "champion")
    assert "No version is serving shop" in poet("results")


def test_the_metrics_show_when_the_test_rows_have_changed(root):
    workspace = Workspace(root)
    (cell,) = workspace.cells()

    def rows_in_metrics():
        evaluate.run(workspace, cell)
        return read_json(workspace.outputs(cell).metrics)["rows"]

    before = rows_in_metrics()
    items = load_items(workspace.data("shop").items)
    test = [item for item in items if item.split == "test"]
    test[0].descriptions = ["这款连衣裙。"]
    save_items(workspace.data("shop").items, items)
    after = rows_in_metrics()

    assert after["val"] == before["val"]
    assert after["test"]["count"] == before["test"]["count"] == len(test)
    assert after["test"]["fingerprint"] != before["test"]["fingerprint"]
