import pytest

from poet import PoetError
from poet.tuning.space import parse_space, sample_points


def values(key, text, count):
    return [point[key] for point in sample_points(parse_space({key: text}), count)]


def test_a_wide_range_is_covered_by_ratio_and_a_narrow_one_evenly():
    assert values("train.lr", "1e-4..0.01", 3) == [0.001, 0.00032, 0.0032]
    assert values("model.dropout", "0..0.4", 3) == [0.2, 0.1, 0.3]


def test_whole_ends_give_every_whole_number_once():
    assert sorted(values("layers", "1..3", 10)) == [1, 2, 3]


@pytest.mark.parametrize("text", ["true,auto,0.5", "true, auto, 0.5", "[true, auto, 0.5]"])
def test_listed_values_keep_their_types(text):
    assert sorted(map(repr, values("option", text, 10))) == ["'auto'", "0.5", "True"]


def test_a_larger_budget_tries_the_same_points_first_and_then_every_combination():
    space = parse_space({"model.width": "64,128", "layers": "1..3"})
    all_points = sample_points(space, 100)
    assert sample_points(space, 4) == all_points[:4]
    assert sorted(tuple(point.values()) for point in all_points) == [(w, n) for w in (64, 128) for n in (1, 2, 3)]


@pytest.mark.parametrize("text", ["", "0.1..0.01", "a..b", "1..2..3", "0...inf", "{"])
def test_values_that_cannot_be_read_are_refused(text):
    with pytest.raises(PoetError, match=r"train\.lr takes a range"):
        parse_space({"train.lr": text})


@pytest.mark.parametrize(("key", "message"), [("vision.frames", "dvc exp run -S"), ("pretrained", "another model")])
def test_a_setting_that_no_entry_can_take_is_refused_with_the_way_to_compare_it(key, message):
    with pytest.raises(PoetError, match=message):
        parse_space({key: "1,2"})
