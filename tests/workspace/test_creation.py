"""`poet init`: the templates, the copy of a catalogue, and the choice of its language and splits."""

import re
from collections import Counter

import pytest

from poet.catalog.source import open_source
from poet.errors import PoetError
from poet.models.registry import MODELS
from poet.settings import Dataset, Train, load_settings
from poet.utils.files import folder_digest, read_json_lines
from poet.workspace.creation import TEMPLATES, WorkspacePlan
from poet.workspace.layout import Workspace
from tests.support import ROOT, poet, run, set_params
from tests.workspace.catalogs import HEADER, curated, described, write_catalog


@pytest.mark.parametrize(
    ("template", "name"),
    [("pipeline.yaml", "dvc.yaml"), ("params.yaml", "params.yaml"), ("dvc_config.txt", ".dvc/config")],
)
def test_the_templates_equal_the_top_level_files(template, name):
    assert (TEMPLATES / template).read_bytes() == (ROOT / name).read_bytes()


def test_every_model_can_be_named(bare):
    assert set(MODELS) <= set(load_settings(bare / "params.yaml").models)
    assert [line.split()[0] for line in poet("models").splitlines()] == list(MODELS)


def test_init_copies_a_catalogue_and_leaves_the_originals(tmp_path):
    shop = tmp_path / "shop"
    (shop / "lists").mkdir(parents=True)
    for i in range(12):
        (shop / f"{i}.mp4").write_bytes(b"video %d" % i)
    rows = "".join(f"{i};..\\{i}.mp4;红色连衣裙\n" for i in range(12))
    (shop / "lists" / "秋季 2.csv").write_text(f"SKU;media;description\n{rows}", "gb18030")
    before = folder_digest(shop)
    output = poet(
        "init", tmp_path / "w", "--catalog", shop / "lists" / "秋季 2.csv", "--column", "id=sku", "--name", "autumn"
    )

    settings = Workspace(tmp_path / "w").settings
    assert "filter.enabled is false" in output
    assert "withholds more than 15% from training" in output
    assert not settings.filter.enabled
    assert settings.datasets["autumn"].language == "zh"
    assert settings.train == Train()
    assert (settings.vision.frames, settings.vision.distinct_frames) == (30, 4)
    assert settings.matrix.models == ["adapted", "nearest"]
    assert "siglip2" in settings.vision.backbone
    assert folder_digest(shop) == before
    assert len(list((tmp_path / "w/data/raw/autumn").rglob("*.mp4"))) == 12
    assert "data/raw/autumn.dvc" in run(tmp_path / "w", "git", "ls-tree", "-r", "--name-only", "HEAD")
    assert "kept 12 of 12 rows" in run(tmp_path / "w", "python", "-m", "poet.stages", "curate", "autumn")
    with pytest.raises(PoetError, match="exists already"):
        poet("init", tmp_path / "w")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--catalog", "gone.csv"], "no such file"),
        (["--preset", "paper"], "--features"),
        (["--models", "x"], "matrix.models"),
    ],
)
def test_a_failed_init_leaves_nothing(options, message, tmp_path):
    with pytest.raises(PoetError, match=message):
        poet("init", tmp_path / "w", *options)
    assert not any(tmp_path.iterdir())


def test_variants_with_one_description_share_a_split_but_not_in_an_older_workspace(tmp_path):
    root = tmp_path / "w"
    poet("init", root, "--catalog", write_catalog(tmp_path / "shop.csv", described(120, products_per_text=3)))

    def straddling():
        pairs = {(item.descriptions[0], item.split) for item in curated(root).values()}
        return len(pairs) - len({text for text, _ in pairs})

    assert straddling() == 0
    set_params(root, split={"val": 0.15, "test": 0.2})
    lines = (root / "params.yaml").read_text().splitlines(keepends=True)
    (root / "params.yaml").write_text("".join(line for line in lines if "group_descriptions" not in line))
    assert straddling() > 20


def test_a_split_that_the_file_gives_stays_whatever_the_description(tmp_path):
    rows = "".join(f"{i},{i}.mp4,Same text.,{split}\n" for i, split in enumerate(["train", "val", "test", "train"]))
    (tmp_path / "c.csv").write_text(f"id,media,description,split\n{rows}")
    assert "kept 4 of 4 rows as 4 items (train 2, val 1, test 1)" in poet("check", tmp_path / "c.csv", "--skip-media")


def test_a_mix_of_languages_is_named_and_one_is_picked(tmp_path, caplog):
    texts = described(60) | {f"zh{number}": f"第{number}条红色连衣裙。" for number in range(40)}
    catalog = write_catalog(tmp_path / "shop.csv", texts)
    message = r"40% of the descriptions are Chinese and 60% English.*--language zh"
    poet("check", catalog, "--skip-media")
    assert re.search(message, caplog.text)
    with pytest.raises(PoetError, match=message):
        poet("init", tmp_path / "w", "--catalog", catalog)
    poet("init", tmp_path / "w", "--catalog", catalog, "--language", "zh")
    assert set(curated(tmp_path / "w")) == {f"zh{number}" for number in range(40)}
    assert [row["kind"] for row in read_json_lines(tmp_path / "w/data/curated/shop/dropped.jsonl")] == ["language"] * 60


def test_check_and_init_say_what_this_much_data_gives(tmp_path):
    catalog = write_catalog(tmp_path / "shop.csv", described(80))
    for command in (["check", catalog, "--skip-media"], ["init", tmp_path / "w", "--catalog", catalog]):
        assert "products to train on are seldom enough" in poet(*command)
    assert "are enough to learn" in poet(
        "check", write_catalog(tmp_path / "large.csv", described(1700)), "--skip-media"
    )


def test_check_init_and_the_pipeline_withhold_the_same_15_percent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # inside a workspace, `poet check` shows that one's splits
    catalog = write_catalog(tmp_path / "shop.csv", described(100))
    assert "(train 85, val 10, test 5)" in poet("check", catalog, "--skip-media")
    output = poet("init", tmp_path / "w", "--catalog", catalog)
    assert "85 items to train on, 10 to validate and 5 to test" in output
    assert "more than 15%" not in output
    assert Counter(item.split for item in curated(tmp_path / "w").values()) == {"train": 85, "val": 10, "test": 5}


@pytest.mark.parametrize(("follows_paper", "shares"), [(False, 0.15), (True, 0.35)])
def test_the_paper_preset_keeps_its_shares(follows_paper, shares, tmp_path):
    text = "".join(f"{name},{name}.mp4,,{description}\n" for name, description in described(600).items())
    (tmp_path / "shop.csv").write_text(HEADER + text)
    plan = WorkspacePlan(follows_paper=follows_paper)
    with open_source(tmp_path / "shop.csv", Dataset()) as source:
        plan.add_catalog(source, Dataset(), None)
    assert plan.params["split"]["val"] + plan.params["split"]["test"] == pytest.approx(shares, abs=0.03)
