import numpy as np

from poet.catalog.curation import curate
from poet.datasets.adgen import garment_from_aspects
from poet.datasets.rendering import Garment
from poet.settings import Dataset, Filter, Split
from poet.text.aspects import parse_aspects
from poet.utils.files import write_json_lines
from tests.support import poet

DRESS = "类型#裙*材质#雪纺*颜色#浅蓝色*图案#条纹*裙领型#v领*裙型#a字*裙袖长#无袖"


def test_an_adgen_row_is_drawn_from_its_aspects_and_some_are_withheld():
    outcomes = [garment_from_aspects(parse_aspects(DRESS), np.random.default_rng(seed)) for seed in range(40)]
    assert {garment for garment, _ in outcomes} == {Garment("蓝色", "条纹", "V领", "无袖", "伞摆", "连衣裙")}
    listings = [[aspect.value for aspect in aspects] for _, aspects in outcomes]
    assert all("雪纺" in values and "蓝色" not in values for values in listings)
    assert 10 < sum("条纹" in values for values in listings) < 30
    assert all(any(value.endswith("色") and value != "浅蓝色" for value in values) for values in listings)
    assert len({values.index("雪纺") for values in listings}) > 3


def test_the_adgen_dev_file_is_the_test_split(tmp_path):
    for name, count in (("train", 5), ("dev", 2)):
        write_json_lines(tmp_path / name, [{"content": DRESS, "summary": f"{name}的裙子"}] * count)
    poet("render-adgen", tmp_path / "train", tmp_path / "dev", "--out", tmp_path / "out")
    items = curate(tmp_path / "out", Dataset(), Filter(enabled=False), Split()).items
    assert len(items) == 7
    assert all(all(item.digests) for item in items)
    assert [item.descriptions for item in items if item.split == "test"] == [["dev的裙子"]] * 2
