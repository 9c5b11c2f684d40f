"""What is typed into Prefect's form, and how errors speak of it."""

import inspect

import pytest

from flows.caption import FIELDS, caption
from flows.parameters import collect_overrides, name_fields
from poet.errors import PoetError

WANTED = {"train.lr": 0.001, "guard.banned": ["a b", "最"], "filter.enabled": False}


@pytest.mark.parametrize(
    "settings",
    [
        "train.lr=1e-3 guard.banned=[a b, 最] filter.enabled=false",
        " train.lr = 0.001, guard.banned=[a b, 最]\nfilter.enabled=false\n",
        '{"train.lr": 0.001, "guard.banned": ["a b", "最"], "filter.enabled": false}',
        WANTED,
    ],
)
def test_settings_are_pairs_or_a_mapping(settings):
    assert collect_overrides({"train.epochs": None}, settings) == WANTED


@pytest.mark.parametrize("settings", ["", " ", None])
def test_an_empty_field_changes_nothing(settings):
    assert collect_overrides({}, settings) == {}


@pytest.mark.parametrize("settings", ["train.lr", "train.lr: 3", "guard.banned=[a", "{a: 1"])
def test_other_text_is_refused_by_the_fields_name(settings):
    with pytest.raises(PoetError, match="`settings` takes KEY=VALUE"):
        collect_overrides({}, settings)


def test_errors_name_fields_that_the_form_has_and_leave_file_names_alone():
    message = "a--out.csv exists; use --accepted, or name another --out. See --outline"
    assert name_fields(message, FIELDS) == "a--out.csv exists; use `accepted`, or name another `out`. See --outline"
    assert set(FIELDS.values()) <= set(inspect.signature(caption.fn).parameters)
