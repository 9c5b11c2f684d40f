import re

import numpy as np

from poet.catalog.curation import curate
from poet.datasets.rendering import COLOURS
from poet.datasets.sample import LOOKS, render_buttons, render_shop
from poet.settings import Dataset, Filter, Split
from poet.utils.files import folder_digest
from poet.vision.frames import sample_frames


def test_the_sample_follows_its_seed_and_its_aspects_do_not_give_the_looks_away(tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        render_shop(tmp_path / name, 30, seed)
    assert folder_digest(tmp_path / "a") == folder_digest(tmp_path / "b") != folder_digest(tmp_path / "c")

    curated = curate(tmp_path / "a", Dataset(), Filter(), Split())
    assert {row.kind for row in curated.dropped} == {"pv", "ctr"}
    colours = set(LOOKS["colour"])
    other_looks = {value for options in LOOKS.values() for value in options} - colours
    for item in curated.items:
        values = {aspect.value for aspect in item.aspects}
        is_described = [colour in item.descriptions[0] for colour in values & colours]
        assert sorted(is_described) == [False, False, True]
        assert not values & other_looks


def test_each_button_that_a_description_names_is_seen_in_some_frames_and_hidden_in_others(tmp_path):
    render_buttons(tmp_path, 12, 0)
    checked = 0
    for item in curate(tmp_path, Dataset(), Filter(), Split(val=0.3)).items:
        dress, *buttons = re.findall(".色", item.descriptions[0])
        frames = np.array(sample_frames([tmp_path / item.media[0]], 12), float)
        # Only a button can have one of these colours, so its pixels can be counted.
        for colour in {"红色", "蓝色", "绿色"}.intersection(buttons):
            if buttons.count(colour) == 1:
                pixels = (np.abs(frames - COLOURS[colour]).max(-1) < 20).sum((1, 2))
                assert 4 <= (pixels > 10).sum() <= 9 and pixels.max() < 100, (dress, colour, pixels)
                checked += 1
    assert checked > 5
