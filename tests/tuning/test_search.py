"""`poet tune` on real Ray Tune and MLflow."""

import re
import signal
import subprocess
from functools import partial

import pytest
from mlflow import MlflowClient

from poet import PoetError
from poet.evaluation.records import Cell, TrainingRecord
from poet.stages import details, train
from poet.tracking.location import local_uri
from poet.workspace.layout import Workspace
from tests.shop import small_workspace
from tests.support import environment, poet, run, set_params

# The present rate learns nothing. The others are tried in the order 0.02, 1e-07, 1e+30, of which the last diverges.
SEARCH = ["poet", "tune", "--over", "train.lr=1e-7,0.02,1e+30", "--trials", "4"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nearest"], "nearest has nothing to train"),
        (["poem"], "no entry 'poem'"),
        (["poet", "aa-hrne", "--over", "gamma=0..1.0"], "models.aa-hrne.gamma: no such setting"),
        (["poet", "--over", "lr=0.1,0.2"], "write train: {lr:"),
        (["poet", "--over", "model.dropout=0.5,1.5"], "models.poet.model.dropout: Input should be less than 1"),
        (["poet", "--over", "model.dropout＝0.5，1.5"], "poet cannot try model.dropout=1.5: models.poet"),
        (["poet", "--over", "train.lr=0.001-0.01"], "poet cannot try train.lr=0.001-0.01: models.poet.train.lr"),
    ],
)
def test_a_wrong_search_is_refused_before_any_work(bare, monkeypatch, arguments, message):
    monkeypatch.chdir(bare)
    with pytest.raises(PoetError, match=re.escape(message)):
        poet("tune", *arguments)


def interrupt_during_a_trial(root):
    """Press Ctrl-C once the best trial has begun."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it
    with subprocess.Popen(SEARCH, cwd=root, env=environment(), preexec_fn=heed_ctrl_c, **streams) as search:
        lines = []
        for line in search.stdout:
            lines.append(line)
            if "train.lr=0.02  epoch 2 " in line:
                search.send_signal(signal.SIGINT)
    assert search.returncode == 130, "".join(lines)


@pytest.mark.slow
def test_an_interrupted_search_resumes_and_its_winner_is_adopted(
    tmp_path, small_shop, tiny_backbone, monkeypatch, capsys
):
    root = small_workspace(tmp_path / "w", tiny_backbone, "--catalog", small_shop / "catalog.csv", lr=1e-5, epochs=20)
    set_params(root, matrix={"models": ["poet", "nearest"]}, train={"patience": 20})
    params = root / "params.yaml"
    params.write_text(params.read_text() + "# mine\n")
    client = MlflowClient(local_uri(Workspace(root)))

    def runs():
        found = client.search_runs([client.get_experiment_by_name("Tuning").experiment_id])
        assert len(found) == len({each.info.run_name for each in found})
        return {each.info.run_name: each for each in found}

    interrupt_during_a_trial(root)
    assert runs()["poet, train.lr=0.02"].info.status == "KILLED"
    assert Workspace(root).settings.models["poet"].train == {}
    first_seconds = client.get_metric_history(runs()["poet, train.lr=0.02"].info.run_id, "seconds")[0].value

    output = run(root, *SEARCH)
    assert "Wrote train.lr=0.02 under models.poet" in output
    assert "Search algorithm" not in output  # Tune's own banner
    assert Workspace(root).settings.models["poet"].train == {"lr": 0.02}
    assert params.read_text().endswith("# mine\n")

    trials = runs()
    parent = trials.pop("tune poet on shop (synthetic data)")
    assert parent.data.tags["winner"] == "train.lr=0.02"
    assert {trial.data.tags["mlflow.parentRunId"] for trial in trials.values()} == {parent.info.run_id}
    assert not [name for trial in trials.values() for name in trial.data.metrics if "test" in name]
    assert trials["poet, train.lr=1e-07"].data.tags["outcome"] == "stopped early"
    assert "lower train.lr" in trials["poet, train.lr=1e+30"].data.tags["outcome"]
    best = trials["poet, train.lr=0.02"]
    assert sorted(point.step for point in client.get_metric_history(best.info.run_id, "seconds")) == [*range(1, 21)]

    # The cell takes over the winner's training, whose first epoch is still the one from before the interruption.
    monkeypatch.chdir(root)
    workspace = Workspace(root)
    details.run(workspace, "shop")
    train.run(workspace, Cell("shop", "poet", 0))
    assert "epoch 1 " not in capsys.readouterr().out
    assert TrainingRecord.load(root / "models/shop/poet/0/training.json").history[0]["seconds"] == first_seconds
    assert not workspace.checkpoints.file_names()
