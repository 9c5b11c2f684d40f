"""The models that `poet init` picks."""

import re

import pytest

from poet import PoetError
from poet.catalog.items import Item
from poet.workspace.choices import Column, choose_models


def shop(count, language="en", media=()):
    return [Column([Item(str(row), list(media), [], ["word " * 40], "train") for row in range(count)], language)]


@pytest.fixture(autouse=True)
def hub_with_one_writer(monkeypatch):
    def snapshot(name, *_, **__):
        if not name.startswith("HuggingFaceTB/"):
            raise PoetError("403")

    monkeypatch.setattr("poet.workspace.choices.hub_snapshot", snapshot)
    monkeypatch.setattr("poet.utils.devices.operations_per_second", lambda: 1e11)


@pytest.mark.parametrize(("count", "first"), [(19, "adapted"), (20, "poet-writer"), (1000, "poet-plus")])
def test_the_size_picks_the_writer(count, first):
    models = choose_models(shop(count)).models
    assert models[0] == first and models[-2:] == ["adapted", "nearest"]


def test_a_writer_that_cannot_be_had_is_named_and_left_out(monkeypatch):
    choice = choose_models(shop(100, "zh"))
    assert choice.models == ["adapted", "nearest"] and "does not give Qwen/Qwen3-0.6B" in choice.notes[0]

    monkeypatch.setattr("poet.workspace.choices.find_spec", lambda _: None)
    choice = choose_models(shop(100))
    assert choice.models == ["adapted", "nearest"] and "pip install '.[writer]'" in choice.notes[0]


def test_the_estimate_grows_with_the_products_and_their_frames():
    shops = [shop(50), shop(150), shop(150, media=["a.jpg"]), shop(150, media=["a.mp4"])]
    minutes = [int(re.search(r"about (\d+) minutes", choose_models(one).notes[1])[1]) for one in shops]
    assert minutes == sorted(set(minutes))
