import pytest
import torch
from hypothesis import settings

from poet.workspace.creation import TEMPLATES
from tests.support import SHARED

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def no_outside_services():
    """A developer's own servers must not receive the tests' runs."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS", "PREFECT_API_URL", "POET_FEATURE_CACHE"):
            patch.delenv(name, raising=False)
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
    """Untrained, and so only for tests of the machinery around it."""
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
    for name in ("params.yaml", "dvc.yaml"):
        (tmp_path / name).write_bytes((TEMPLATES / name).read_bytes())
    return tmp_path
