"""`make run`'s job, with the real backbone and Ray Train, and then the model that it registers."""

import json
import os
import shutil
import signal
import subprocess

import numpy as np
import pytest
from mlflow import MlflowClient

from benchmarks.details import sample_figures, sample_values
from poet import Captioner
from poet.catalog.items import load_items
from poet.datasets.sample import LOOKS
from poet.evaluation.records import Cell
from poet.features.store import FeatureStore
from poet.inference.scoring import caption_items
from poet.models.generation import make_batch
from poet.tracking.location import local_uri
from poet.utils.files import read_json, read_json_lines
from poet.workspace.layout import Workspace
from tests.support import environment, poet, run, stages_run

pytestmark = pytest.mark.slow
CHAMPION = "models:/poet-sample@champion"
VIDEO = "data/raw/sample/videos/00000.mp4"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    poet("init", folder)
    with subprocess.Popen(
        ["dvc", "repro"], cwd=folder, env=environment(), stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as first:
        assert any("epoch 4 " in line for line in first.stdout)
        os.killpg(first.pid, signal.SIGINT)  # Ctrl-C
        first.communicate(timeout=120)
    assert first.returncode
    (folder / ".poet/resumed.txt").write_text(run(folder, "dvc", "repro"))
    return folder


def test_training_that_was_interrupted_carries_on(root):
    output = (root / ".poet/resumed.txt").read_text()
    assert stages_run(output)[0] == "train@sample-poet-plus-0"
    assert "poet-plus/0 (synthetic data)  epoch 2 " not in output and "poet-plus/0 (synthetic data)  epoch 9 " in output


def test_a_second_repro_runs_nothing(root):
    output = run(root, "dvc", "repro")
    assert stages_run(output) == [] and "MLflow is up to date" in output


def test_poet_plus_ranks_the_colour_that_is_shown_first(root):
    data = Workspace(root).data("sample")
    store = FeatureStore(data.features)
    items = store.split(load_items(data.items), "test")

    def share(name):
        captioner = Captioner.load(root / f"models/sample/{name}/0")
        right = []
        for item in items:
            batch = make_batch([store[item.id]], [captioner.tokenizer.encode_aspects(item.aspects)], captioner.model)
            scores = zip(captioner.model.filtered(batch)[0].scores[0].tolist(), item.aspects, strict=True)
            right.append(max(pair for pair in scores if pair[1].key == "颜色")[1].value in item.descriptions[0])
        return np.mean(right)

    assert share("poet-plus") >= 0.93
    assert share("poet") < 0.5


@pytest.mark.parametrize("name", ["poet-plus", "poet"])
def test_only_a_model_that_looks_at_the_video_gets_the_looks_right(root, name):
    data = Workspace(root).data("sample")
    captioner = Captioner.load(root / f"models/sample/{name}/0")
    store = FeatureStore(data.features)
    items = store.split(load_items(data.items), "test")

    def accuracy(videos):
        shown = {item.id: store[video.id] for item, video in zip(items, videos, strict=True)}
        captions = caption_items(captioner, items, lambda item: shown[item.id])
        pairs = [(caption, item.descriptions[0]) for caption, item in zip(captions, items, strict=True)]
        return {look: np.mean([all((v in a) == (v in b) for v in LOOKS[look]) for a, b in pairs]) for look in LOOKS}

    seen = accuracy(items)
    shuffled = accuracy(items[1:] + items[:1])
    for look, values in LOOKS.items():
        chance = 1 / 3 if look == "colour" else 1 / len(values)  # three colours are listed
        assert seen[look] > 0.9 and shuffled[look] < chance + 0.12, (look, seen, shuffled)


@pytest.mark.parametrize("name", ["poet-plus", "poet"])
def test_hardly_any_candidate_has_a_wrong_look_and_most_captions_need_no_review(root, name):
    cell = Cell("sample", name, 0)
    figures = sample_figures(Workspace(root), "test", cell, Captioner.load(root / f"models/{cell}"))
    assert figures["wrong_in_any"] < 1 and figures["candidates"] > 2, figures

    (result,) = (row for row in read_json(root / "reports/results.json") if row["model"] == name)
    assert result["metrics"]["guarded/accepted"] > 50


def test_tag_lists_the_cut_that_is_shown_and_warns_of_an_aspect_that_contradicts_it(root, monkeypatch, caplog):
    monkeypatch.chdir(root)
    data = Workspace(root).data("sample")
    dress = next(item for item in load_items(data.items) if item.split == "test" and "短袖" in item.descriptions[0])
    (video,) = data.media(dress.media)
    shown = sample_values(dress.descriptions[0])

    listed = sample_values(poet("tag", video, "--aspects", "袖长:短袖"))
    assert (listed["neckline"], listed["sleeves"]) == (shown["neckline"], shown["sleeves"])
    assert "The aspects say" not in caplog.text

    poet("tag", video, "--aspects", "袖长:长袖")
    assert "The aspects say 袖长:长袖, but the media shows 短袖" in caplog.text


def test_mlflow_holds_the_run(root):
    client = MlflowClient(local_uri(Workspace(root)))
    experiment = client.get_experiment_by_name("sample (synthetic)")
    (found,) = client.search_runs([experiment.experiment_id], "tags.model = 'poet'")
    (result,) = (row for row in read_json(root / "reports/results.json") if row["model"] == "poet")
    history = read_json(root / "models/sample/poet/0/training.json")["history"]

    assert found.info.status == "FINISHED" and found.info.run_name == "poet seed 0 (synthetic)" and result["synthetic"]
    assert found.data.params["train.workers"] == "2" and found.data.params["model.layers"] == "2"
    assert {f"test/{name}": value for name, value in result["metrics"].items()}.items() <= found.data.metrics.items()
    curve = client.get_metric_history(found.info.run_id, "val/CIDEr")
    assert [point.value for point in sorted(curve, key=lambda point: point.step)] == [
        epoch["val/CIDEr"] for epoch in history
    ]
    risks = sorted(client.get_metric_history(found.info.run_id, "risk_coverage/wrong"), key=lambda point: point.step)
    assert [point.value for point in risks] == [point["wrong"] for point in result["risk_coverage"]]
    assert found.data.tags["mlflow.source.git.commit"] == run(root, "git", "rev-parse", "HEAD").strip()
    assert f"md5: {found.data.tags['dvc.raw']}" in (root / "dvc.lock").read_text()
    table = read_json(root / client.download_artifacts(found.info.run_id, "captions.json"))
    captions = read_json_lines(root / "reports/cells/sample/poet/0/test/captions.jsonl")
    assert [row[:2] for row in table["data"]] == [[row["id"], row["caption"]] for row in captions]
    best = max(client.search_runs([experiment.experiment_id]), key=lambda run: run.data.metrics["val_guarded/CIDEr"])
    assert client.get_model_version_by_alias("poet-sample", "champion").run_id == best.info.run_id


def test_the_champion_captions_raw_media_and_says_that_it_is_synthetic(root, tmp_path):
    cell = MlflowClient(local_uri(Workspace(root))).get_model_version_by_alias("poet-sample", "champion").tags["cell"]
    row = next(read_json_lines(root / f"reports/cells/{cell}/test/captions.jsonl"))
    video = root / f"data/raw/sample/videos/{row['id']}.mp4"
    aspects = "|".join(row["aspects"])
    caption, note, verdict = run(root, "poet", "caption", video, "--aspects", aspects).splitlines()
    assert caption.partition("，")[2] == row["caption"].partition("，")[2]  # its three openings are a toss-up
    assert "synthetic" in note and "has confidence" in verdict

    # As on another machine: no hub, no model cache, no workspace, and the model's own copy of the code.
    script = f"""
import mlflow, pandas
model = mlflow.pyfunc.load_model({CHAMPION!r}, dst_path=".")
rows = pandas.DataFrame({{"media": [{str(video)!r}], "aspects": [{aspects!r}]}})
print(model.predict(rows).to_json(orient="records"))
import poet
print(poet.__file__)
"""
    elsewhere = {
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path / "hub"),
        "MLFLOW_TRACKING_URI": local_uri(Workspace(root)),
    }
    answer, code = run(tmp_path, "python", "-c", script, **elsewhere).splitlines()[:2]
    assert json.loads(answer)[0]["caption"] == caption and "synthetic" in json.loads(answer)[0]["note"]
    assert code.startswith((str(tmp_path), "code/", "./code/"))


def test_a_catalogue_gets_a_line_for_each_row(root, tmp_path):
    shutil.copy(root / VIDEO, tmp_path / "a.mp4")
    (tmp_path / "c.csv").write_text("id,media,aspects\n007,a.mp4,材质:真丝|品牌:新\n8,gone.mp4,\n9,a.mp4,\n")
    poet("caption", tmp_path / "c.csv", "--out", tmp_path / "out.jsonl", "--model", root / "models/sample/poet/0")
    first, second, third = read_json_lines(tmp_path / "out.jsonl")
    assert first["id"] == "007" and "真丝" in first["caption"] and first["unused_aspects"] == ["品牌:新"]
    assert second["caption"] is None and "gone.mp4: no such file" in second["error"]
    assert "连衣裙" in third["caption"] and "synthetic" in third["note"]


def test_the_python_api_captions_real_clips(root, shared, monkeypatch, caplog):
    monkeypatch.chdir(root)
    captioner = Captioner.load(CHAMPION, device="cpu")
    clips = sorted((shared / "clips").iterdir())
    assert all("面料" in captioner.caption(clip, {"材质": "雪纺"}) for clip in clips)
    assert caplog.text.count("synthetic") == len(clips) == 5
