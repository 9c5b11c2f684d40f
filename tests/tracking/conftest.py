"""A stored workspace, whose stages the tests run in this process."""

import shutil

import pytest

from tests.stored import unpack


@pytest.fixture(autouse=True)
def skip_meteor(without_java, monkeypatch):
    monkeypatch.setenv("PATH", without_java["PATH"])


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A workspace with its features extracted, and no MLflow."""
    root = unpack("dbbcf10", tmp_path).root
    shutil.rmtree(root / ".poet/mlflow")
    monkeypatch.chdir(root)
    return root
