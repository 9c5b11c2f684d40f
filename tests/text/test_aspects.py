"""Aspects are parsed however they are written."""

import json

import pytest

from poet.text.aspects import Aspect, parse_aspects


@pytest.mark.parametrize(
    "written",
    [
        "colour:red|colour:blue|size:3:4",
        " colour : red ；colour：blue\nsize:3:4|",
        "colour#red*colour#blue*size#3:4*colour#red",
        "colour:red, colour:blue，size:3:4",
        "colour#red|colour#blue|size#3:4",
        "{'colour': ['red', 'blue'], 'size': '3:4'}",
        ["colour:red", "colour:blue", "size:3:4"],
        [["colour", "red"], {"key": "colour", "value": "blue"}, {"size": "3:4"}],
        {"colour": ["red", "blue"], "size": "3:4", "empty": None},
        json.dumps({"colour": ["red", "blue"], "size": "3:4"}),
    ],
)
def test_every_way_to_write_aspects(written):
    assert parse_aspects(written) == [Aspect("colour", "red"), Aspect("colour", "blue"), Aspect("size", "3:4")]


def test_a_separator_inside_a_value_stays_there():
    assert parse_aspects("fabric:cotton, wool|size:30*40") == [("fabric", "cotton, wool"), ("size", "30*40")]
