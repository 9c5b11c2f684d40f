"""The paper's experiment on a made-up release, through `poet up` and its deployments. Each test builds on the last."""

import csv
import html
import re
import sys

import numpy as np
import psutil
import pytest
from mlflow import MlflowClient
from openpyxl import load_workbook
from prefect.client.orchestration import SyncPrefectClient

from poet import Captioner, PoetError
from poet.models import registry
from poet.tracking.location import local_uri
from poet.utils.files import read_json, write_json
from poet.workspace.layout import Workspace
from tests.support import poet, run, set_params, wait_until
from tests.up import Up

pytestmark = pytest.mark.slow
# One of each kind. tests/models covers every model, without a process for each stage.
MODELS = ["poet", "poet-plus", "poet-pointer", "poet-no-kl", "hrl", "nearest"]
COLOURS = ["红色", "蓝色", "绿色"]
GARMENTS = ["连衣裙", "衬衫"]
HOSTILE = "=1+1 <script>alert(1)"
OWN_MODEL = """
from poet.models.baselines.lstm import MeanPoolLSTM


class Mine(MeanPoolLSTM):
    def __init__(self, sizes, *, sharpness: float = 1.0):
        super().__init__(sizes)
        self.sharpness = sharpness

    def predict(self, memory, outputs):
        return self.sharpness * super().predict(memory, outputs) * MISSPELT
"""


def write_release(folder):
    rng = np.random.default_rng(0)
    index = {}
    for name in ("global128", "local64"):
        (folder / name).mkdir(parents=True)
    for i in range(100):
        colour = i % 3
        garment = GARMENTS[i % 2]
        np.save(folder / "global128" / f"{i}.npy", rng.normal(size=(30, 128)) + np.eye(3).repeat(43, 1)[colour, :128])
        np.save(folder / "local64" / f"{i}.npy", rng.normal(size=(30, 8, 64)).astype(np.float32))
        title = f"这件{COLOURS[colour]}的{garment}很好看，面料柔软。"
        index[i] = {
            "attributes": [HOSTILE, garment],
            "title": title,
            "split": int(np.searchsorted([48, 70, 95], i, "right")),
        }
    write_json(folder / "index.json", index)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    base = tmp_path_factory.mktemp("paper")
    write_release(base / "release")
    output = poet("init", base / "w", "--preset", "paper", "--features", f"BFVD={base / 'release'}")
    assert "train 48 (the paper has 28,058), val 22 (the paper has 2,158), test 25" in output
    assert Workspace(base / "w").settings.matrix.models == registry.WITHOUT_DOWNLOAD
    assert Workspace(base / "w").settings.vision.distinct_frames is None
    (base / "w" / "my_model.py").write_text(OWN_MODEL)
    set_params(
        base / "w",
        matrix={"models": [*MODELS, "mine"]},
        models={"mine": {"base": "my_model.py:Mine", "sharpness": 2}},
        text={"min_count": 2},
        model={"width": 32},
        train={"epochs": 3, "batch_size": 8, "lr": 0.02, "rl_epochs": 3},
    )
    return base / "w"


@pytest.fixture(scope="module")
def up(root, without_java):
    with Up(root, **without_java) as services:
        yield services


def test_prefect_wants_its_password(up):
    with pytest.raises(Exception, match="401"):
        SyncPrefectClient(up.env["PREFECT_API_URL"]).read_deployments()


def record(up, run_id):
    """Return a flow run's summary as paragraphs, the status of its own MLflow run, and the runs that have not ended."""
    client = MlflowClient(local_uri(Workspace(up.root)))
    runs = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    (own,) = (found for found in runs if found.data.tags["poet.key"] == str(run_id))
    running = [found.info.run_name for found in runs if found.info.status == "RUNNING"]
    return html.unescape(up.record(run_id)).split("\n\n"), own.info.status, running


def test_a_run_with_settings_is_saved_though_later_stages_never_ran(root, up):
    name = re.search(r"dvc exp apply (\S+)", html.unescape(up.summary(up.trigger("curate", min_pv=5))))[1]
    assert name in run(root, "dvc", "exp", "list")


def test_a_run_with_a_wrong_setting_gives_the_cause_first_and_offers_no_experiment(up):
    run_id = up.trigger("train", model="no-such-model")
    up.finish(run_id)
    paragraphs, status, running = record(up, run_id)
    assert paragraphs[0].startswith("`model`: 'no-such-model'") and "dvc exp apply" not in "".join(paragraphs)
    assert (status, running) == ("FAILED", [])


def test_a_cancelled_matrix_leaves_its_record_and_no_process_or_open_run(root, up):
    def training_stages():
        stages = (process for process in up.process.children(recursive=True) if process not in idle)
        return [stage for stage in stages if "train" in (stage.as_dict(["cmdline"])["cmdline"] or ())]

    def has_an_open_run():
        experiment = client.get_experiment_by_name("BFVD")
        return experiment and client.search_runs([experiment.experiment_id], "status = 'RUNNING'")

    client = MlflowClient(local_uri(Workspace(root)))
    idle = set(up.process.children(recursive=True))
    run_id = up.trigger("matrix")
    wait_until(has_an_open_run)
    started = set(up.process.children(recursive=True)) - idle
    for stage in training_stages():
        stage.suspend()  # as if stuck in native code: it is killed, and cannot end its own run
    run(up.root, sys.executable, "-m", "prefect", "flow-run", "cancel", run_id, **up.env)
    assert up.finish(run_id).is_cancelled()
    assert len(started) > 5 and not psutil.wait_procs(started, 30)[1]
    paragraphs, status, running = record(up, run_id)
    assert "was cancelled" in paragraphs[0] and (status, running) == ("KILLED", [])


def test_a_failed_cell_stops_no_other(root, up):
    run_id = up.trigger("matrix")
    state = up.finish(run_id)
    assert state.is_failed() and f"1 of {len(MODELS) + 1} cells failed: BFVD/mine/0" in state.message
    paragraphs, status, running = record(up, run_id)
    assert paragraphs[1] == "train@BFVD-mine-0 failed: NameError: name 'MISSPELT' is not defined"
    assert (status, running) == ("FAILED", [])
    results = {row["model"]: row["metrics"] for row in read_json(root / "reports/results.json")}
    assert list(results) == list(MODELS)
    assert results["nearest"]["processed/CIDEr"] > results["poet-no-kl"]["processed/CIDEr"]

    page = (root / "reports/report.html").read_text()
    assert "BFVD/mine/0" in page and "MISSPELT" in page
    assert "published 13.48" in page and "Table 4" in page and "Table 5" in page
    assert "&lt;script&gt;" in page and "<script>" not in page and not re.search(r'(src|href)="(?!data:)', page)


def test_the_failed_cell_alone_reruns_in_the_pipeline_flow(root, up):
    (root / "my_model.py").write_text(OWN_MODEL.replace(" * MISSPELT", ""))
    start = len(up.log())
    assert up.finish(up.trigger("pipeline")).is_completed()
    log = up.log()[start:]
    assert re.findall(r"Running stage '(\w+@\S+)'", log) == ["train@BFVD-mine-0", "evaluate@BFVD-mine-0"]
    for stage in ("curate@BFVD", "features@BFVD", "details@BFVD", "train@BFVD-poet-0", "curves", "publish"):
        assert f"Task run '{stage}' - Finished in state Completed" in log

    client = MlflowClient(local_uri(Workspace(root)))
    runs = client.search_runs([client.get_experiment_by_name("BFVD").experiment_id], "status = 'FINISHED'")
    assert sorted(found.info.run_name for found in runs) == sorted(f"{name} seed 0" for name in [*MODELS, "mine"])


def test_a_users_model_is_saved_with_its_code_and_takes_features_not_media(root, tmp_path, monkeypatch):
    monkeypatch.chdir(root)
    (root / "my_model.py").rename(tmp_path / "moved.py")
    captioner = Captioner.load(root / "models/BFVD/mine/0")
    (tmp_path / "moved.py").rename(root / "my_model.py")
    assert captioner.model.sharpness == 2
    assert "红色" in captioner.caption([root / f"data/raw/BFVD/{name}/0.npy" for name in ("global128", "local64")])
    with pytest.raises(PoetError, match="trained on released features"):
        captioner.caption("video.mp4")


def test_blind_ratings_go_out_and_come_back(root, tmp_path, monkeypatch, without_java):
    monkeypatch.chdir(root)
    poet("ratings", "export", "--out", tmp_path / "a.xlsx", "--items", 12, "--model", "poet", "--model", "nearest")
    book = load_workbook(tmp_path / "a.xlsx")
    (key,) = (root / "reports/ratings/keys").iterdir()
    rows = list(book.active.iter_rows(min_row=3))
    models = read_json(key)["models"]
    assert len(rows) == 24 and set(list(models.values())[::2]) == {"poet", "nearest"}
    assert all(row[2].value.startswith("=1+1") and row[2].data_type == "s" for row in rows)
    assert not any("nearest" in str(cell.value) for row in rows for cell in row)

    for row in rows:
        row[4].value = 5 if models[row[0].value] == "poet" else 2
        row[5].value = 3
        row[6].value = None
    book.save(tmp_path / "a.xlsx")
    with (tmp_path / "b.csv").open("w", newline="", encoding="gb18030") as file:
        csv.writer(file, delimiter=";").writerows([cell.value for cell in row] for row in book.active.iter_rows())
    poet("ratings", "import", tmp_path / "a.xlsx", tmp_path / "b.csv")
    client = MlflowClient(local_uri(Workspace(root)))
    experiment = client.get_experiment_by_name("Reports and ratings").experiment_id
    (logged,) = client.search_runs([experiment], "run_name = 'ratings on BFVD'")
    means = {"fluency/poet": 5, "fluency/nearest": 2, "diversity/poet": 3, "diversity/nearest": 3}
    assert logged.data.metrics == means | {"agreement/fluency": 1}

    rows[0][4].value = 7
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(PoetError, match="row 3: fluency is '7'"):
        poet("ratings", "import", tmp_path / "a.xlsx")
    run(root, "dvc", "repro", "report", **without_java)
    assert "Table 3" in (root / "reports/report.html").read_text()


def test_the_tune_flow_writes_its_winner_to_the_workspace(root, up):
    set_params(root, models={"aa-mplstm": {"train": {"lr": 1e-7}}})
    summary = html.unescape(up.summary(up.trigger("tune", models=["aa-mplstm"], over=["train.lr=0.02"], trials=2)))
    assert "| aa-mplstm | {'train': {'lr': 0.02}} |" in summary and "The trials, in MLflow" in summary
    assert Workspace(root).settings.train_for("aa-mplstm").lr == 0.02
