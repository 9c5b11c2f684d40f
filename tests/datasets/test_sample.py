from poet.catalog.curation import curate
from poet.datasets.sample import LOOKS, render_shop
from poet.settings import Dataset, Filter, Split
from poet.utils.files import folder_digest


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
