"""From a model's name to its folder, its search settings and its trust."""

import pytest

from poet import Captioner, PoetError
from poet.tracking.resolve import describe_model, resolve_model
from tests.support import poet
from tests.tracking.support import PHOTO, UNTRAINED, reproduce

pytestmark = pytest.mark.slow
OWN_CLASS = """
from pathlib import Path

from poet.models.baselines.lstm import MeanPoolLSTM

Path("ran.txt").touch()


class Mine(MeanPoolLSTM):
    pass
"""


def test_a_folder_under_models_searches_as_it_was_scored(root, tmp_path, monkeypatch):
    reproduce(root, ["nearest"], search={"beams": 2, "length_penalty": 0.5})
    monkeypatch.chdir(tmp_path)
    search = Captioner.load(root / "models/shop/nearest/0").search
    assert (search.beams, search.length_penalty) == (2, 0.5)


def test_a_model_of_params_yaml_is_its_trained_cell(root):
    (root / "poet-plus").mkdir()  # a folder of that name which holds no model
    with resolve_model("poet-plus") as (folder, _):
        assert folder == root / "models/shop/poet-plus/0"
    assert describe_model("poet-plus") == "models/shop/poet-plus/0"
    with pytest.raises(PoetError, match="hrl, which is not trained on shop"):
        Captioner.load("hrl")


def test_a_users_class_runs_only_with_consent_or_in_its_workspace(root, tmp_path, monkeypatch):
    (root / "mine.py").write_text(OWN_CLASS)
    reproduce(root, ["mine"], models={"mine": {"base": "mine.py:Mine"}}, train=UNTRAINED)
    (root / "mine.py").unlink()
    folder = root / "models/shop/mine/0"
    assert type(Captioner.load(folder).model).__name__ == "Mine"

    config = folder / "model.json"
    config.write_text(config.read_text().replace("ran.txt", "tampered.txt"))
    for place in (root, tmp_path):
        monkeypatch.chdir(place)
        with pytest.raises(PoetError, match="--trust-code"):
            poet("caption", root / PHOTO, "--model", folder)
        assert not (place / "tampered.txt").exists()
    Captioner.load(folder, trust_code=True)
    assert (tmp_path / "tampered.txt").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"path_or_uri": "http://127.0.0.1:9/m"}, "is a web address"), ({"device": "mps"}, "mps")],
)
def test_a_web_address_and_another_device_are_refused(arguments, message, root):
    with pytest.raises(PoetError, match=message):
        Captioner.load(**{"path_or_uri": "models/shop/poet-plus/0"} | arguments)
