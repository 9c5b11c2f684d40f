"""The values that a flow is given, with its stages and its record left out."""

from contextlib import contextmanager, nullcontext
from importlib import import_module

import pytest

from flows.runs import Run
from poet.cluster.connection import Node, RayCluster
from poet.settings import change_settings
from poet.workspace.layout import Workspace
from tests.support import set_params

OWN = {"epochs": 50, "lr": 0.5, "patience": 3}


class ReachedFirstStage(Exception):
    pass


def settings_at_first_stage(name, root, monkeypatch, **values):
    """Call a flow's function, and return the `train` settings that its stages would give the entry `mine`."""
    module = import_module("flows.matrix" if name == "matrix" else "flows.pipeline")

    @contextmanager
    def exclusive_run(overrides, fields):
        change_settings(root / "params.yaml", overrides)
        yield Run(Workspace(root))

    def reproduce(workspace, *_):
        assert workspace.settings == Workspace(root).settings
        raise ReachedFirstStage

    monkeypatch.setattr(module, "exclusive_run", exclusive_run)
    monkeypatch.setattr(module, "reproduce", reproduce)
    monkeypatch.setattr("poet.cluster.connection.ray_cluster", lambda: nullcontext(RayCluster("", [Node(1, 0)])))
    with pytest.raises(ReachedFirstStage):
        getattr(module, name).fn(**values)
    return Workspace(root).settings.train_for("mine").model_dump(include=set(OWN))


@pytest.mark.parametrize(
    ("flow", "values", "changed"),
    [
        ("train", {"epochs": 2, "learning_rate": 0.01}, {"epochs": 2, "lr": 0.01}),
        ("train", {}, {}),
        ("matrix", {"epochs": 2}, {"epochs": 2}),
    ],
)
def test_a_flows_epochs_and_learning_rate_win_over_an_entrys_own(flow, values, changed, bare, monkeypatch):
    set_params(bare, matrix={"models": ["mine"]}, models={"mine": {"base": "poet", "train": OWN}})
    assert settings_at_first_stage(flow, bare, monkeypatch, **values) == OWN | changed
