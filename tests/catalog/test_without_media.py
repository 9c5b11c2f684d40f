"""A product needs media or aspects, and a catalogue does not lose its media by accident."""

import pytest

from poet.catalog.curation import split_items
from poet.catalog.items import Item
from poet.errors import PoetError
from poet.settings import Split
from tests.catalog.catalogs import check


def kept_ids(result):
    return [item["id"] for item in result["kept"]]


@pytest.mark.parametrize("empty", ["", "None"])
def test_a_row_needs_media_or_aspects(empty, tmp_path):
    rows = f"1,a.jpg,,Tee.\n2,{empty},fit:slim,Top.\n3,{empty},fit:nan,Cap.\n"
    result = check(tmp_path, f"id,media,aspects,description\n{rows}")
    assert kept_ids(result) == ["1", "2"]
    assert result["dropped"] == [
        {"id": "3", "row": 4, "reason": "media is empty, and there are no aspects to write from"}
    ]


def test_a_catalogue_without_a_media_column_is_kept_with_a_warning(tmp_path, caplog):
    result = check(tmp_path, "id,aspects,description,link\n1,fit:slim,Tee.,https://example.com/a.jpg\n")
    assert kept_ids(result) == ["1"]
    assert "no media column" in caplog.text


def test_file_names_under_an_unknown_header_are_refused_until_the_user_decides(tmp_path):
    content = "id,Main shot,aspects,description\n1,,fit:slim,Tee.\n2,v/a.JPG,,Top.\n"
    with pytest.raises(PoetError, match=r"'Main shot' names videos or photos.*--column 'media=Main shot'"):
        check(tmp_path, content)
    assert kept_ids(check(tmp_path, content, "c.csv", "--column", "media=Main shot")) == ["1", "2"]
    assert kept_ids(check(tmp_path, content, "c.csv", "--column", "media=")) == ["1"]


def test_a_media_column_can_be_left_unread(tmp_path):
    content = ",id,media,aspects,description\n0,1,ftp://example.com/a.jpg,fit:slim,Tee.\n"
    assert kept_ids(check(tmp_path, content)) == []
    assert check(tmp_path, content, "c.csv", "--column", "media=")["kept"][0]["aspects"] == ["fit:slim"]


def test_with_a_folder_of_clips_a_row_still_needs_one(tmp_path):
    result = check(tmp_path, "id,aspects,description\n1,fit:slim,Tee.\n", "c.csv", "--media", tmp_path)
    assert result["dropped"][0]["reason"] == "no clip is named 1"


def test_rows_without_media_move_no_other():
    def splits(*groups):
        items = [
            Item(f"{name}{n}", [f"{n}.jpg"] * (name == "shown"), [], [f"Tee {n}."])
            for name in groups
            for n in range(30)
        ]
        return {item.id: item.split for item in split_items(items, [], Split(group_descriptions=True)).items}

    assert splits("shown").items() < splits("bare", "shown").items()
