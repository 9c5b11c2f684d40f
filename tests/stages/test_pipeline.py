"""What `dvc repro` reruns, and how the champion moves, as a small shop changes. Each test builds on the last."""

import json
import re
import shutil

import pytest
from mlflow import MlflowClient

from poet.catalog.items import load_items
from poet.catalog.source import SYNTHETIC_MARKER_FILE
from poet.datasets.sample import render_shop
from poet.tracking.location import local_uri
from poet.utils.files import read_json, read_json_lines, write_json
from poet.workspace.layout import Workspace
from tests.shop import small_workspace
from tests.support import commit, run, set_params, stages_run

pytestmark = pytest.mark.slow
TRAIN = "train@shop-poet-0"
EVALUATE = "evaluate@shop-poet-0"


@pytest.fixture(scope="module", autouse=True)
def quicker(without_java):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", without_java["PATH"])
        yield


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my files") / "shop"
    render_shop(folder, 90, 0)
    (folder / SYNTHETIC_MARKER_FILE).unlink()
    return folder


@pytest.fixture(scope="module")
def root(shop, tiny_backbone):
    folder = small_workspace(shop.parent / "工作区", tiny_backbone, "--catalog", shop / "catalog.csv")
    set_params(folder, split={"val": 0.35})
    return folder


def champion(root):
    return int(MlflowClient(local_uri(Workspace(root))).get_model_version_by_alias("poet-shop", "champion").version)


def test_too_many_unreadable_files_fail_the_stage_and_a_few_are_set_aside(root):
    videos = root / "data/raw/shop/videos"
    (videos / "00001.mp4").unlink()
    (videos / "00002.mp4").write_bytes(b"not a video")
    set_params(root, features={"max_failed": 0.015})
    assert "2 of 90 items cannot be read, which is more than features.max_failed" in run(root, "dvc", "repro", ok=False)

    set_params(root, features={"max_failed": 0.05})
    assert "extracted 0, reused 88, set aside 2" in run(root, "dvc", "repro")
    failed = {row["id"]: row["reason"] for row in read_json_lines(root / "data/features/shop/failed.jsonl")}
    assert "no such file" in failed.pop("00001") and "not a readable video" in failed.pop("00002") and not failed
    assert champion(root) == 1


def test_a_better_training_extracts_nothing_and_takes_the_title(root):
    commit(root)
    author = {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    output = run(root, "dvc", "exp", "run", "-S", "train.epochs=25", **author)
    assert stages_run(output) == [TRAIN, EVALUATE, "curves", "report"] and champion(root) == 2
    assert re.search(r"metrics\.json +test\.CIDEr", run(root, "dvc", "metrics", "diff"))
    (plot,) = json.loads(run(root, "dvc", "plots", "diff", "--json"))["data"]["reports/curves/shop/poet/0/val/loss.csv"]
    points = plot["content"]["data"]["values"]
    assert sum(point["rev"] == "workspace" for point in points) > sum(point["rev"] == "HEAD" for point in points) > 0


def test_a_new_beam_width_trains_nothing(root):
    set_params(root, search={"beams": 2})
    assert stages_run(run(root, "dvc", "repro")) == [EVALUATE, "report"]


def test_a_worse_model_is_not_champion_whatever_its_test_score(root):
    before = champion(root)
    set_params(root, train={"epochs": 10})
    run(root, "dvc", "repro", EVALUATE)
    path = root / "reports/cells/shop/poet/0/test/evaluation.json"
    evaluation = read_json(path)
    write_json(path, evaluation | {"test": dict.fromkeys(evaluation["test"], 999.0)})
    run(root, "dvc", "commit", "--force", EVALUATE)
    assert "registered but not champion" in run(root, "dvc", "repro") and champion(root) == before


def test_an_added_and_a_replaced_video_are_all_that_is_extracted(root, shop):
    before = champion(root)
    splits = {item.id: item.split for item in load_items(Workspace(root).data("shop").items)}
    render_shop(shop.parent / "other", 1, 1)
    render_shop(shop, 91, 0)
    (shop / SYNTHETIC_MARKER_FILE).unlink()
    replaced = max(name for name, split in splits.items() if split == "val")
    shutil.copy(shop.parent / "other/videos/00000.mp4", shop / f"videos/{replaced}.mp4")
    for unreadable in ("00001", "00002"):
        (shop / f"videos/{unreadable}.mp4").unlink()
    run(root, "poet", "update", shop / "catalog.csv")

    output = run(root, "dvc", "repro")
    assert "extracted 2, reused 87, set aside 2" in output and "parts@shop" not in stages_run(output)
    assert splits.items() < {item.id: item.split for item in load_items(Workspace(root).data("shop").items)}.items()
    # The validation rows have changed, so the champion was scored again on today's.
    stored = MlflowClient(local_uri(Workspace(root))).get_model_version("poet-shop", str(before)).tags["val_score"]
    rescored = re.search(r"not champion: validation CIDEr [\d.]+ against ([\d.]+)", output)[1]
    assert champion(root) == before and rescored != f"{float(stored):.2f}"


def test_a_clone_pulls_finds_nothing_to_rerun_and_fills_its_own_mlflow(root, tmp_path):
    run(root, "dvc", "remote", "add", "--default", "store", tmp_path / "remote")
    run(root, "dvc", "push")
    commit(root)
    run(tmp_path, "git", "clone", "-q", root, "clone")
    run(tmp_path / "clone", "dvc", "pull")
    assert stages_run(run(tmp_path / "clone", "dvc", "repro")) == [] and champion(tmp_path / "clone") == 1


def test_parts_learned_from_what_is_now_held_out_must_be_refitted(root):
    set_params(root, split={"test": 0.3})
    assert "poet refit-parts" in run(root, "dvc", "repro", "part_media", ok=False)
    run(root, "poet", "refit-parts")
    run(root, "dvc", "repro", "part_media")
