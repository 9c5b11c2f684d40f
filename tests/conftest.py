from poet.utils.environment import configure_process

configure_process()  # before torch and the services' clients are imported

# ruff: noqa: E402
import os
from pathlib import Path

from tests.startup import sitecustomize  # this process profits too, before it imports torch

# isort: split
import pytest
import torch
from hypothesis import settings

from poet.datasets.sample import render_shop
from poet.workspace.creation import TEMPLATES
from tests.shop import train_model, with_detector
from tests.support import ROOT, SHARED, environment

LONGEST_FILES = [
    "tests/flows/test_team.py",
    "tests/stages/test_sample.py",
    "tests/flows/test_flows.py",
    "tests/stages/test_pipeline.py",
    "tests/workspace/test_stored.py",
    "tests/tuning/test_search.py",
    "tests/training/test_distributed.py",
    "tests/web/test_api.py",
    "tests/tracking/test_champion.py",
]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Run the longest files first, so that the two test processes end together."""
    rank = {ROOT / name: index for index, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: rank.get(item.path, len(rank)))


@pytest.fixture(scope="session", autouse=True)
def no_outside_services(tmp_path_factory):
    """A developer's own servers must not receive the tests' runs."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS", "PREFECT_API_URL", "POET_FEATURE_CACHE", "POET_STORAGE"):
            patch.delenv(name, raising=False)
        patch.setenv("POET_MEDIA_CACHE", str(tmp_path_factory.mktemp("media cache")))
        patch.setenv("OMP_NUM_THREADS", "1")  # test files run side by side, and threads that share a core spin
        torch.set_num_threads(1)
        yield


@pytest.fixture(scope="session", autouse=True)
def quick_start():
    """Have every Python process that a test starts run tests/startup/sitecustomize.py."""
    folders = [os.environ.get("PYTHONPATH"), str(Path(sitecustomize.__file__).parent)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(filter(None, folders)))
        yield


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the third-party data in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """A backbone that is untrained, and so only for tests of the machinery around it."""
    from transformers import Dinov2Config, Dinov2Model

    folder = tmp_path_factory.mktemp("backbone")
    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, image_size=56)
    Dinov2Model(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"image_mean": [0.5, 0.5, 0.5], "image_std": [0.2, 0.2, 0.2]}')
    return folder


@pytest.fixture
def bare(tmp_path):
    """A workspace's two files, without git or DVC."""
    for template, name in (("params.yaml", "params.yaml"), ("pipeline.yaml", "dvc.yaml")):
        (tmp_path / name).write_bytes((TEMPLATES / template).read_bytes())
    return tmp_path


@pytest.fixture(scope="session")
def small_shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small shop")
    render_shop(folder, 90, 0)
    return folder


@pytest.fixture(scope="session")
def shop_model(small_shop, tiny_backbone, tmp_path_factory):
    """It has no detector, which on this backbone would take most of the looks out of its captions."""
    return train_model(small_shop, tiny_backbone, tmp_path_factory.mktemp("model"), "poet-plus", epochs=20)


@pytest.fixture(scope="session")
def checked_model(shop_model, tmp_path_factory):
    return with_detector(shop_model, tmp_path_factory.mktemp("checked"))


@pytest.fixture(scope="session")
def without_java(tmp_path_factory):
    """A PATH on which Java fails: starting METEOR for each cell would take most of a pipeline test's time."""
    java = tmp_path_factory.mktemp("tools") / "java"
    java.write_text("#!/bin/sh\nexit 1\n")
    java.chmod(0o755)
    return {"PATH": f"{java.parent}:{environment()['PATH']}"}
