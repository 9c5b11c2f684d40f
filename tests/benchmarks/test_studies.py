"""The studies of docs/results.md have valid settings, and count buttons rightly."""

import pytest

from benchmarks.studies import STUDIES, share_of_buttons_right
from poet.settings import load_settings
from poet.utils.files import write_json_lines
from tests.support import ROOT


@pytest.mark.parametrize("study", STUDIES.values(), ids=STUDIES)
def test_each_arm_has_valid_settings_and_known_models(study):
    for changes in study.arms.values():
        settings = load_settings(ROOT / "params.yaml", {**study.settings, **changes})
        assert study.seeds.keys() <= settings.models.keys()


def test_a_button_is_right_only_in_its_own_place(tmp_path):
    reference = "这款红色连衣裙，胸前有蓝色纽扣，腰间有白色纽扣，裙摆有黑色纽扣。"
    caption = "这款红色连衣裙，胸前有蓝色纽扣，腰间有黑色纽扣，裙摆有白色纽扣。"
    write_json_lines(tmp_path / "captions.jsonl", [{"caption": caption, "references": [reference]}])
    assert share_of_buttons_right(tmp_path / "captions.jsonl") == pytest.approx(1 / 3)
