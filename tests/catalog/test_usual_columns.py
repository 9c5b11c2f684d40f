"""A workspace's champion reads new products by the columns that it learned from."""

import pytest

from poet.catalog.source import open_source
from poet.cli.catalog_captions import CatalogCommand
from poet.guard.constraints import Wishes
from poet.review.dropped import open_dropped
from poet.settings import Dataset, change_settings

USUAL = {"id": "Code", "media": "", "aspects": "Cloth|Cut", "description": "Copy"}
OWN_SHEET = "Code,image,Cloth,Cut,Colour\n7,a.jpg,linen,boxy,red\n"


@pytest.fixture
def read(bare, monkeypatch):
    """A function that gives a sheet's one row, as `poet caption` reads it in a workspace with USUAL."""
    change_settings(bare / "params.yaml", {"datasets.sample.columns": USUAL})
    monkeypatch.chdir(bare)

    def read_row(sheet, model=None, **columns):
        (bare / "new.csv").write_text(sheet)
        with CatalogCommand("new.csv", Dataset(columns=columns), model, False, Wishes())._open() as source:
            ((_, row),) = source.table.rows
        return row

    return read_row


def test_a_sheet_is_read_as_the_workspaces_catalogue_was(read, bare):
    row = read(OWN_SHEET)
    assert row == read(OWN_SHEET, "another", id="Code", media="", aspects="Cloth|Cut")
    assert "linen" in str(row["aspects"]) and "red" not in str(row["aspects"])
    assert "media" not in row

    ((_, dropped),) = open_dropped(bare / "new.csv", Dataset(), USUAL).table.rows
    assert dropped == row


def test_a_column_that_the_sheet_lacks_is_found_by_its_standard_header(read):
    assert read("Code,aspects\n7,Cloth:silk\n") == {"id": "7", "aspects": "Cloth:silk"}
    assert "boxy" in str(read("id,Cloth,Cut\n7,linen,boxy\n")["aspects"])


def test_an_option_or_a_named_model_sets_the_workspaces_columns_aside(read):
    assert read(OWN_SHEET, media="image")["media"] == "a.jpg"
    assert read("id,image,Cloth\n7,a.jpg,linen\n", model="another")["media"] == "a.jpg"


def test_an_export_that_has_one_of_the_headers_is_still_an_export(tmp_path):
    file = tmp_path / "export.csv"
    file.write_text(
        "Handle,Title,Body (HTML),Vendor,Option1 Name,Option1 Value,Variant SKU,Image Src\nhat,Hat,,A,,,7,\n"
    )
    with open_source(file, Dataset(), {"id": "Variant SKU", "media": ""}) as source:
        assert source.table.export
