"""The search of a shop's examples."""

import numpy as np

from poet.features.store import FeatureStore
from poet.models.examples import ExampleIndex
from poet.text.aspects import parse_aspects
from tests.toy import ROWS, Toy

NO_MEDIA = np.zeros((0, 1), np.float16)


def index_of(toy):
    return ExampleIndex.fit(toy.items, FeatureStore(toy.folder), "en")


def test_pictures_alone_find_the_product_after_saving_too(tmp_path):
    toy = Toy(tmp_path, ROWS)
    index_of(toy).save(tmp_path)
    index = ExampleIndex.load(tmp_path)
    assert [index.nearest(rows, [], 1)[0].text for rows in toy.features] == toy.texts


def test_it_learns_which_key_tells_of_the_description(tmp_path):
    texts = ["Soft and warm for winter.", "Light and cool in summer.", "Sturdy enough to climb on."]
    rows = [(0, f"series:s{row % 3}|batch:b{row // 3} c{row // 3}", texts[row % 3]) for row in range(30)]
    index = index_of(Toy(tmp_path, rows))
    neighbours = index.nearest(NO_MEDIA, parse_aspects("series:s1|batch:b4 c4"), 3)
    assert {example.text for example in neighbours} == {texts[1]}


def test_a_single_example_without_aspects_or_media_can_be_indexed(tmp_path):
    index = index_of(Toy(tmp_path, [(0, "", "Plain.")]))
    assert [example.text for example in index.nearest(NO_MEDIA, parse_aspects("a:b"), 5)] == ["Plain."]
