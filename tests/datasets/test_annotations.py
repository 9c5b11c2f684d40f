"""Public data sets' annotations, through `poet read-annotations`."""

from collections import Counter

import pytest

from poet.catalog.rows import gather_items
from poet.catalog.table import read_table
from poet.errors import PoetError
from poet.utils.files import write_json
from tests.support import poet


def items_of(annotations, folder):
    poet("read-annotations", annotations, "--videos", folder / "videos", "--out", folder / "catalog.jsonl")
    items, dropped = gather_items(read_table(folder / "catalog.jsonl"), None, need_description=True)
    assert not dropped
    return items


def test_msr_vtt_keeps_its_official_splits_and_every_reference(shared, tmp_path):
    items = items_of(shared / "annotations/msrvtt_train_val_annotation.zip", tmp_path)
    assert Counter(item.split for item in items) == {"train": 6513, "val": 497}
    assert {len(item.descriptions) for item in items} == {20}
    assert items[0].media == ["videos/video0.mp4"]


def test_charades_joins_descriptions_and_checked_scripts(shared, tmp_path):
    first, *others = items_of(shared / "annotations/Charades_v1_test_200.csv", tmp_path)
    assert (first.id, first.split, len(first.descriptions), len(others)) == ("YSKX3", "test", 3, 198)


def test_charades_captions_brings_its_segment_labels(tmp_path):
    labels = [[0, 1, 1], [1, 0, 0, 1]]
    video = {"id": "AB1", "captions": ["a man sits", "someone opens a door"], "seg_labels": labels, "split": "validate"}
    write_json(tmp_path / "charades_captions.json", [video])
    (item,) = items_of(tmp_path / "charades_captions.json", tmp_path)
    assert (item.split, item.descriptions, item.seg_labels) == ("val", video["captions"], labels)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("other.json", '{"images": []}'),
        ("names.json", '["a.mp4", "b.mp4"]'),
        ("cut_train.csv", "id,script,verified,descriptions\nAB1,A man sits"),
    ],
)
def test_another_file_gets_one_line(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(PoetError, match="is not MSR-VTT"):
        items_of(tmp_path / name, tmp_path)
