"""A model's drafts are marked as such, and a person's text outranks them."""

import pytest

from poet.catalog.curation import split_items
from poet.catalog.items import Item, load_items, save_items
from poet.catalog.splits import hashed_split
from poet.catalog.table import Table
from poet.details.caption import Caption
from poet.errors import PoetError
from poet.inference.catalog_io import RowResult, write_output
from poet.settings import Split
from tests.catalog.catalogs import check
from tests.support import poet, set_params
from tests.workspace.catalogs import curated

SHARES = Split(val=0.2, test=0.2, group_descriptions=True)


def texts(result):
    return {item["id"]: (*item["descriptions"], item.get("model_written", False)) for item in result["kept"]}


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl", ".parquet"])
def test_a_caption_jobs_output_is_read_row_by_row(suffix, tmp_path):
    rows = [["1", "a.jpg", "", ""], ["2", "b.jpg", "Mine.", ""], ["3", "c.jpg", "", "Yes"], ["4", "d.jpg", "", "no"]]
    table = Table.of(["id", "media", "description", "reviewed"], rows)
    write_output(tmp_path / f"drafts{suffix}", table, [RowResult([Caption("Draft.", 1)])] * 4, 1, "")
    assert texts(check(tmp_path, None, f"drafts{suffix}")) == {
        "1": ("Draft.", True),
        "2": ("Mine.", False),
        "3": ("Draft.", False),
        "4": ("Draft.", True),
    }


@pytest.mark.parametrize(
    ("last_header", "options", "is_model_written"),
    [
        ("doubts", [], True),
        ("doubts", ["--column", "description=caption"], False),
        ("price", [], False),
        ("price", ["--column", "draft=caption"], True),
    ],
)
def test_a_shops_own_caption_column_is_no_draft(last_header, options, is_model_written, tmp_path):
    result = check(tmp_path, f"id,media,caption,{last_header}\n1,a.jpg,Tee.,\n", "c.csv", *options)
    assert texts(result) == {"1": ("Tee.", is_model_written)}


def test_a_person_outranks_a_draft_in_another_row_of_the_id(tmp_path):
    rows = "1,a.jpg,,Draft.,\n1,a.jpg,Mine.,,\n1,a.jpg,,Later draft.,\n"
    result = check(tmp_path, f"id,media,description,caption,doubts\n{rows}")
    assert texts(result) == {"1": ("Mine.", False)}
    assert [row["row"] for row in result["dropped"]] == [2, 4]


def test_the_mark_is_stored_only_when_true(tmp_path):
    items = [Item("1", [], [], ["Mine."]), Item("2", [], [], ["Draft."], is_model_written=True)]
    save_items(tmp_path / "items.jsonl", items)
    assert (tmp_path / "items.jsonl").read_text().count("model_written") == 1
    assert load_items(tmp_path / "items.jsonl") == items


def deal(reviewed, earlier=None):
    """Return the splits of 200 items by id, of which the last `reviewed` have a person's text."""
    items = [Item(str(n), [f"{n}.jpg"], [], [f"Tee {n}."], is_model_written=n < 200 - reviewed) for n in range(200)]
    return {item.id: item.split for item in split_items(items, [], SHARES, earlier).items}


def test_drafts_go_to_training_once_enough_is_reviewed_and_no_recorded_row_moves():
    by_hash = {str(n): hashed_split(str(n), SHARES) for n in range(200)}
    assert deal(reviewed=0) == deal(reviewed=15) == by_hash
    assert deal(reviewed=100) == by_hash | {str(n): "train" for n in range(100)}
    assert deal(reviewed=100, earlier=by_hash) == by_hash


def test_merged_corrections_replace_drafts_and_outlast_newer_ones(tmp_path, monkeypatch):
    def write_drafts(word):
        rows = "".join(f"{n},size:M,{word} {n}.,true\n" for n in range(40))
        (tmp_path / "shop.csv").write_text(f"id,aspects,caption,needs_review\n{rows}")

    def merge(sheet):
        (tmp_path / "fixes.csv").write_text(sheet)
        poet("update", tmp_path / "fixes.csv", "--merge")

    write_drafts("Draft")
    root = tmp_path / "w"
    assert "40 of 40 items have model-written text" in poet("init", root, "--catalog", tmp_path / "shop.csv")
    set_params(root, split={"val": 0.2, "test": 0.2})
    monkeypatch.chdir(root)

    merge("id,caption,needs_review\n0,Fixed.,true\n1,Draft 1.,true\n")
    merge("id,caption,needs_review,reviewed\n2,Draft 2.,true,x\n3,Not checked.,true,\n")
    with pytest.raises(PoetError, match="nothing to merge"):
        merge("id,caption,needs_review\n0,Draft 0.,true\n")
    write_drafts("Newer")
    poet("update")

    items = curated(root)
    assert [(*items[name].descriptions, items[name].is_model_written) for name in "0123"] == [
        ("Fixed.", False),
        ("Newer 1.", True),
        ("Draft 2.", False),
        ("Newer 3.", True),
    ]
