"""A workspace's settings and its own MLflow."""

import pytest

from poet.errors import PoetError
from poet.settings import load_settings
from poet.tracking.location import local_uri, tracking_uri
from poet.tracking.store import connect
from poet.workspace.layout import Workspace
from tests.support import set_params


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


def test_opening_one_workspaces_mlflow_does_not_redirect_another(tmp_path):
    connect(Workspace(tmp_path / "first"))
    assert tracking_uri(Workspace(tmp_path / "second")) == local_uri(Workspace(tmp_path / "second"))
