"""Models as params.yaml names them: their settings, and a user's own file."""

import re
from dataclasses import replace

import pytest

from poet.errors import PoetError
from poet.models.generation import generate_captions
from poet.models.registry import ModelSpec
from poet.settings import Search, Variant
from tests.support import ROOT
from tests.toy import ROWS, Toy, trained


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"base": "poet", "layer": 3}, "models.mine.layer: no such setting"),
        ({"base": "poet", "layers": 0}, "models.mine.layers: Input should be greater than 0"),
        ({"base": "peot"}, "models.mine.base: 'peot' is neither"),
        ({"base": "gone.py:Mine"}, "models.mine.base: there is no file gone.py"),
    ],
)
def test_a_wrong_model_setting_is_named(entry, message, tmp_path):
    with pytest.raises(PoetError, match=message):
        ModelSpec.from_settings("mine", Variant(**entry), tmp_path).completed()


def test_the_manuals_own_model_learns(tmp_path):
    manual = (ROOT / "docs/models.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", manual, re.S)
    (tmp_path / "my_model.py").write_text(next(code for code in examples if "class Mine(CaptionModel)" in code))
    toy = Toy(tmp_path, ROWS)
    spec = ModelSpec.from_settings("mine", Variant(base="my_model.py:Mine", boost=2), tmp_path).completed()
    model = trained(replace(toy.job(epochs=80, patience=80), spec=spec))
    assert generate_captions(model, toy.tokenizer, toy.features, toy.aspects, Search()) == toy.texts
