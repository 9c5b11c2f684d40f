import pytest

from benchmarks.garment_details import stated_values


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Long-sleeved turtleneck top.", {"sleeve length": {"long"}, "neckline": {"polo"}}),
        ("Top with a polo neck and long sleeves.", {"sleeve length": {"long"}, "neckline": {"polo"}}),
        ("Short, wide puff sleeves.", {"sleeve length": {"short"}, "sleeve cut": {"puff"}}),
        ("Short, V-neck dress with sleeves.", {"length": {"short"}, "neckline": {"V"}}),
        ("Short dress, 3/4-length sleeves.", {"length": {"short"}, "sleeve length": {"three-quarter"}}),
        ("A round, rib-trimmed neckline and a rounded hem.", {"neckline": {"round"}}),
        ("A V-shaped opening at the neck.", {}),
        ("Jeans with a high waist, zip fly and super-skinny legs.", {"waist": {"high"}, "leg": {"skinny"}}),
        ("Low-rise jeans with wide, straight legs.", {"waist": {"low"}, "leg": {"wide", "straight"}}),
        ("Concealed zip down the front and buttons at the cuffs.", {"front fastening": {"zip"}}),
    ],
)
def test_a_description_states_its_values_in_any_wording(text, expected):
    assert stated_values(text) == expected
