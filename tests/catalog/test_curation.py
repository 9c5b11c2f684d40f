"""What `curate` and `poet check` keep and drop."""

import json

import pytest
from PIL import Image

from poet.catalog.curation import curate
from poet.errors import PoetError
from poet.settings import Dataset, Filter, Split
from tests.catalog.catalogs import HEADER, KEPT, ROWS, as_csv, check
from tests.support import poet
from tests.workbooks import Page, save_workbook


def test_both_thresholds_are_strict_and_every_dropped_row_has_a_reason(tmp_path):
    assert check(tmp_path, as_csv([HEADER, *ROWS])) == {
        "kept": KEPT,
        "dropped": [
            {"id": "at-pv", "row": 4, "reason": "pv 100,000 is not above 100,000"},
            {"id": "at-ctr", "row": 5, "reason": "ctr 5% is not above 5%"},
        ],
        "read_as": {"platform": None, "used": HEADER, "ignored": [], "boilerplate": []},
    }


def test_unreadable_media_is_reported_unless_skipped(tmp_path):
    (tmp_path / "bad.mp4").write_bytes(b"not a video")
    (tmp_path / "c.csv").write_text("id,media,description\n1,bad.mp4,red\n2,gone.mp4,blue\n")
    reasons = [row["reason"] for row in json.loads(poet("check", "c.csv", "--json"))["dropped"]]
    assert reasons[0].startswith("bad.mp4: not a readable video")
    assert reasons[1] == "gone.mp4: no such file"


def test_training_without_traffic_names_the_setting(tmp_path):
    (tmp_path / "catalog.csv").write_text("id,media,description\n1,a.mp4,red\n")
    with pytest.raises(PoetError, match=r"filter\.enabled"):
        curate(tmp_path, Dataset(), Filter(), Split())


def test_a_row_that_is_kept_without_a_file_is_named_with_its_sheet(tmp_path, caplog):
    for name, colour in {"a.jpg": "red", "b.jpg": "blue"}.items():
        Image.new("RGB", (64, 64), colour).save(tmp_path / name)
    first = Page([["id", "media"], ["a", "a.jpg"]], "A")
    second = Page([["id", "media"], ["b", "b.jpg|gone.jpg"]], "B")
    poet("check", save_workbook(tmp_path / "c.xlsx", first, second))
    assert "row 2 of the sheet B, id 'b' is kept without gone.jpg" in caplog.text
