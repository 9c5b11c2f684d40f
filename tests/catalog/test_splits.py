"""Splits share no file and no product, and stay put as a catalogue grows."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from poet.catalog.curation import curate
from poet.catalog.items import Item
from poet.catalog.splits import assign_splits
from poet.settings import Dataset, Filter, Split


def items_from(links):
    """Return an item without a split for each pair of a file and a product."""
    return [
        Item(str(i), [f"{file}.mp4"], aspects=[], descriptions=["x"], product_id=product, rows=[i])
        for i, (file, product) in enumerate(links)
    ]


def test_descriptions_that_differ_only_in_layout_share_a_split():
    items = [Item("1", [], [], ["Tee. Slim fit"], split="test"), Item("2", [], [], ["Tee.\n- Slim fit"])]
    kept, _ = assign_splits(items, Split(group_descriptions=True))
    assert [item.split for item in kept] == ["test", "test"]


def test_a_size_chart_in_every_gallery_makes_no_twins():
    items = [Item(str(i), [f"{i // 2}.jpg", "chart.jpg"], [], [f"Dress {i}."]) for i in range(200)]
    kept, _ = assign_splits(items, Split(val=0.2, test=0.2))
    assert len(kept) == 200 and {item.split for item in kept} == {"train", "val", "test"}
    assert all(first.split == second.split for first, second in zip(kept[::2], kept[1::2], strict=True))


def test_a_training_twin_of_a_test_file_is_dropped(tmp_path):
    for name in ("a.mp4", "copy.mp4"):
        (tmp_path / name).write_bytes(b"the same bytes")
    (tmp_path / "catalog.csv").write_text("id,media,description,split\n1,a.mp4,red,Train\n2,copy.mp4,red,test\n")
    curated = curate(tmp_path, Dataset(), Filter(enabled=False), Split())
    assert [item.id for item in curated.items] == ["2"]
    assert curated.dropped[0].reason == "same file as 2, which is in the test split"


@given(
    st.lists(st.tuples(st.integers(0, 30), st.sampled_from(["", "", "p", "q", "r", "s"])), min_size=10),
    st.integers(0, 10),
)
def test_no_product_or_file_spans_splits_and_growth_moves_no_row(links, earlier):
    kept, dropped = assign_splits(items_from(links), Split())
    assert len(kept) + len(dropped) == len(links)
    for key in (lambda item: item.media[0], lambda item: item.product_id or item.id):
        assert len({(key(item), item.split) for item in kept}) == len(set(map(key, kept)))
    before, _ = assign_splits(items_from(links[:earlier]), Split())
    assert before == kept[: len(before)]


def test_the_default_shares():
    kept, _ = assign_splits(items_from((i, "") for i in range(20_000)), Split())
    shares = [sum(item.split == split for item in kept) / len(kept) for split in ("train", "val", "test")]
    assert shares == pytest.approx([0.65, 0.05, 0.30], abs=0.01)
