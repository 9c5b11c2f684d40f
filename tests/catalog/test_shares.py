"""The shares that a new workspace gets withhold at most 15% of its items, as counted."""

from collections import Counter

import pytest

from poet.catalog.items import Item
from poet.catalog.shares import SplitTrial, paper_split, shop_split
from poet.settings import Split


def catalog(count, products_per_text=1, prefix=""):
    return [Item(f"{prefix}{i:03}", [f"{i}.mp4"], [], [f"Dress {i // products_per_text}."]) for i in range(count)]


def dealt(items):
    return SplitTrial(items, {}).counts(shop_split(items))


@pytest.mark.parametrize("prefix", ["", "a", "sku-"])
@pytest.mark.parametrize(("count", "products_per_text"), [(14, 1), (20, 1), (37, 1), (100, 1), (120, 3), (400, 5)])
def test_no_more_than_15_percent_are_withheld_and_both_splits_are_filled(count, products_per_text, prefix):
    counts = dealt(catalog(count, products_per_text, prefix))
    assert counts["val"] >= counts["test"] >= 1
    assert 0.1 * count <= counts["val"] + counts["test"] <= 0.15 * count


def test_validation_gets_twice_the_rows_of_test():
    assert dealt(catalog(100)) == Counter(train=85, val=10, test=5)


def test_a_large_catalogue_stays_well_below_the_limit():
    assert dealt(catalog(4001))["train"] > 0.88 * 4001


@pytest.mark.parametrize("count", [3, 8, 13])
def test_a_tiny_catalogue_gives_up_one_item_to_each_split(count):
    assert dealt(catalog(count)) == Counter(train=count - 2, val=1, test=1)


def test_equal_descriptions_are_parted_only_if_their_groups_would_break_the_limit():
    assert shop_split(catalog(120, products_per_text=3)).group_descriptions
    assert not shop_split(catalog(120, products_per_text=30)).group_descriptions
    assert dealt(catalog(120, products_per_text=30))["train"] >= 102


def test_items_that_name_a_split_do_not_count_and_can_fill_one():
    items = catalog(45)
    for item, split in zip(items, 20 * ["val", "test"], strict=False):
        item.split = split
    assert dealt(items) == Counter(train=5, val=20, test=20)


@pytest.mark.parametrize(("count", "shares"), [(600, (0.15, 0.2)), (1400, (0.1, 0.25)), (2600, (0.05, 0.3))])
def test_the_paper_preset_validates_on_more_rows_of_a_small_catalogue_and_trains_on_as_many(count, shares):
    assert paper_split(catalog(count)) == Split(val=shares[0], test=shares[1], group_descriptions=True)
