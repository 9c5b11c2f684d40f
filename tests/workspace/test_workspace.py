"""Settings, `poet init`, and the code fingerprints."""

import shutil

import pytest

from poet.errors import PoetError
from poet.models.registry import MODELS
from poet.settings import Train, load_settings
from poet.utils.files import folder_digest
from poet.workspace.creation import TEMPLATES
from poet.workspace.layout import Workspace
from tests.support import ROOT, poet, run, set_params


@pytest.mark.parametrize(
    ("template", "name"), [("pipeline.yaml", "dvc.yaml"), ("params.yaml",) * 2, ("dvc_config.txt", ".dvc/config")]
)
def test_the_templates_equal_the_top_level_files(template, name):
    assert (TEMPLATES / template).read_bytes() == (ROOT / name).read_bytes()


def test_every_model_can_be_named(bare):
    assert set(MODELS) <= set(load_settings(bare / "params.yaml").models)
    assert [line.split()[0] for line in poet("models").splitlines()] == list(MODELS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train": {"learning_rate": 1}}, "train.learning_rate: no such setting"),
        ({"train": {"epochs": 0}}, "train.epochs: Input should be greater"),
        ({"filter": {"min_ctr": 5}}, "filter.min_ctr: Input should be less than 1"),
        ({"text": {"min_count": "few"}}, "text.min_count: Input should be"),
        ({"split": {"val": 0.5, "test": 0.5}}, "split: val and test leave nothing"),
        ({"matrix": {"models": ["peot"]}}, "matrix.models: 'peot' has no entry"),
        ({"matrix": {"datasets": ["a; touch b"]}}, "matrix.datasets.0: String should match"),
        ({"matrix": {"seeds": [1, 1]}}, "matrix.seeds: lists a value twice"),
    ],
)
def test_a_wrong_setting_is_named(change, message, bare):
    set_params(bare, **change)
    with pytest.raises(PoetError, match=message):
        load_settings(bare / "params.yaml")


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
    assert "filter.enabled is false" in output and not settings.filter.enabled
    assert settings.datasets["autumn"].language == "zh" and settings.train == Train() and settings.vision.frames == 30
    assert settings.matrix.models == ["poet-plus", "nearest"] and "siglip2" in settings.vision.backbone
    assert folder_digest(shop) == before and len(list((tmp_path / "w/data/raw/autumn").rglob("*.mp4"))) == 12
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


def test_changed_code_reruns_only_the_stages_that_use_it(bare):
    shutil.copytree(ROOT / "poet", bare / "poet", ignore=shutil.ignore_patterns("__pycache__"))
    set_params(bare, matrix={"models": ["poet", "aa-seq2seq", "aa-hrne"]})

    def fingerprints():
        run(bare, "python", "-m", "poet.stages", "fingerprint")
        folder = bare / ".poet" / "fingerprints"
        return {(str(p.relative_to(folder)), p.read_text()) for p in folder.rglob("*") if p.is_file()}

    def rerun_after_editing(file):
        before = fingerprints()
        with (bare / "poet" / file).open("a") as source:
            source.write("\n# edited\n")
        return {name for name, _ in fingerprints() - before}

    assert rerun_after_editing("models/graph.py") == {"train/poet"}
    assert rerun_after_editing("models/seq2seq.py") == {"train/aa-seq2seq", "train/aa-hrne"}
    assert rerun_after_editing("training/loop.py") == {"train/poet", "train/aa-seq2seq", "train/aa-hrne"}
    assert rerun_after_editing("reporting/report.html") == {"report"}
    assert rerun_after_editing("tracking/runs.py") == set()
    assert rerun_after_editing("vision/parts.py") == {"parts"}
    assert rerun_after_editing("text/claims.py") == rerun_after_editing("text/materials.txt") == {"text", "evaluate"}


def test_opening_one_workspaces_mlflow_does_not_redirect_another(tmp_path):
    from poet.tracking.location import local_uri, tracking_uri
    from poet.tracking.store import connect

    connect(Workspace(tmp_path / "first"))
    assert tracking_uri(Workspace(tmp_path / "second")) == local_uri(Workspace(tmp_path / "second"))


def test_update_follows_the_newest_export_and_keeps_clips_and_edits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, count in (("old.csv", 10), ("new.csv", 12)):
        (tmp_path / name).write_text("id,description\n" + "".join(f"{i},red dress\n" for i in range(count)))
    for i in range(12):
        (tmp_path / f"{i}.mp4").write_bytes(b"video %d" % i)
    assert "2 clips match no row" in poet("init", "w", "--catalog", "old.csv", "--media", ".", "--name", "shop")
    monkeypatch.chdir(tmp_path / "w")
    poet("update", "../new.csv")
    poet("update")
    assert "kept 12 of 12 rows" in run(".", "python", "-m", "poet.stages", "curate", "shop")

    (tmp_path / "w/data/raw/shop/old.csv").write_text("id,description\n1,corrected\n")
    with pytest.raises(PoetError, match="was edited"):
        poet("update")
