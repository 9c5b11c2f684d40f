"""`poet init --from`: what a workspace takes over from another model, and what it refuses."""

import shutil
from dataclasses import replace

import pytest

from poet.catalog.items import Item, load_items
from poet.errors import PoetError
from poet.evaluation.records import TrainingRecord
from poet.models.config import ModelConfig
from poet.stages import curate, fingerprint, part_media, parts
from poet.utils.files import write_json
from poet.vision.spec import ExtractorSpec
from poet.workspace.layout import Workspace
from poet.workspace.start_model import StartModel
from tests.support import poet, run, set_params
from tests.workspace.catalogs import described, write_catalog

OWN_CODE = "from poet.models.plus import PoetPlus\n\n\nclass Mine(PoetPlus):\n    pass\n"


@pytest.fixture
def items(shop_model):
    return load_items(shop_model.parent / "items.jsonl")


@pytest.fixture
def source(shop_model, items, tmp_path):
    """The small shop's model with the files that the train stage adds. They say that it saw the first 40 items."""
    folder = shutil.copytree(shop_model, tmp_path / "source")
    TrainingRecord("", {}, "val/loss", 1, [{"seconds": 1}], 1).save(folder / "training.json")
    write_json(folder / "trained_on.json", [mark for item in items[:40] for mark in item.identity_hashes()])
    return folder


def init(root, small_shop, source, *options):
    catalog = small_shop / "catalog.csv"
    return poet("init", root, "--catalog", catalog, "--name", "shop", "--no-filter", "--from", source, *options)


def test_a_workspace_takes_over_the_model_and_follows_its_copy(source, items, small_shop, tmp_path):
    root = tmp_path / "w"
    output = init(root, small_shop, source, "--models", "nearest")
    extractor = ExtractorSpec.load(source / "extractor")
    shutil.rmtree(source)
    workspace = Workspace(root)
    assert workspace.settings.matrix.models == ["poet-plus", "nearest"]
    assert (workspace.settings.model.width, workspace.settings.parts.count) == (48, 4)
    assert "data/start.dvc" in run(root, "git", "ls-tree", "-r", "--name-only", "HEAD")
    assert not run(root, "git", "status", "--porcelain")

    fingerprint.run(workspace)
    for stage in (curate, part_media, parts):
        stage.run(workspace, "shop")
    assert ExtractorSpec.load(workspace.data("shop").extractor) == extractor
    held_out = {item.id for item in load_items(workspace.data("shop").items) if item.split != "train"}
    assert "trained on 40 of the items, so those stay in training" in output
    assert 9 <= len(held_out) <= 13
    assert held_out.isdisjoint(item.id for item in items[:40])

    before = workspace.fingerprint("train/poet-plus").read_text()
    (root / "data/start/weights.safetensors").write_bytes(b"others")
    fingerprint.run(workspace)
    assert workspace.fingerprint("train/poet-plus").read_text() != before

    set_params(root, vision={"size": 112})
    with pytest.raises(PoetError, match=r"needs vision\.size: 56"):
        parts.run(Workspace(root), "shop")
    shutil.rmtree(root / "data/start")
    with pytest.raises(PoetError, match="dvc pull"):
        fingerprint.run(workspace)


def test_a_model_with_code_needs_trust_and_its_code_comes_along(source, small_shop, tmp_path):
    config = ModelConfig.load(source)
    replace(config, spec=replace(config.spec, name="mine", base="../x.py:Mine", source=OWN_CODE)).save(source)
    with pytest.raises(PoetError, match="--trust-code"):
        init(tmp_path / "w", small_shop, source)
    assert not (tmp_path / "w").exists()
    init(tmp_path / "w", small_shop, source, "--trust-code")
    assert Workspace(tmp_path / "w").spec("mine").source == OWN_CODE


def test_what_cannot_work_is_refused_and_leaves_nothing(source, small_shop, tmp_path):
    root = tmp_path / "w"
    with pytest.raises(PoetError, match="writes Chinese, as the texts to learn are in English"):
        poet("init", root, "--catalog", write_catalog(tmp_path / "en.csv", described(20)), "--from", source)
    with pytest.raises(PoetError, match="owner/name is neither"):
        init(root, small_shop, "owner/name")
    with pytest.raises(PoetError, match="go with --catalog"):
        poet("init", root, "--from", source)
    TrainingRecord("", {}, "nothing", 0, [], 0).save(source / "training.json")
    with pytest.raises(PoetError, match="is a look-up"):
        init(root, small_shop, source)
    assert not root.exists()


def test_seen_validation_items_are_named_and_an_equal_id_alone_is_not_inherited(source, items):
    start = StartModel(source)
    seen = replace(items[0], id="renamed", split="val")
    namesake = Item(items[1].id, ["other.mp4"], [], [], "test", digests=["other"])
    by_file, by_id = start.overlap_notes([seen, namesake, replace(items[2], split="train"), items[-1]])
    assert "trained on 1 of the validation and test items" in by_file
    assert "the ids of 1 validation and test items" in by_id
    inherited = start.inherited_marks([seen, namesake])
    assert not inherited.isdisjoint(seen.identity_hashes())
    assert inherited.isdisjoint(namesake.identity_hashes())
