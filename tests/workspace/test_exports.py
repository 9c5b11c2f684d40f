"""A workspace that is made from a platform's export, or from a sheet with columns of attributes."""

from pathlib import Path

import pytest

from poet.catalog.curation import curate
from poet.errors import PoetError
from poet.settings import Filter
from poet.workspace.layout import Workspace
from tests.catalog.exports import table
from tests.support import poet

PRODUCTS = 40


def shopify(numbers, body="<p>Dress number {}.</p>"):
    option = {"Option1 Name": "Size", "Option1 Value": "S"}
    return table(
        *({"Handle": f"d{n}", "Title": f"Dress {n}", "Body (HTML)": body.format(n), **option} for n in numbers)
    )


@pytest.fixture
def make(tmp_path, monkeypatch):
    def make_workspace(catalog, *options):
        (tmp_path / "shop.csv").write_text(catalog)
        poet("init", tmp_path / "w", "--catalog", tmp_path / "shop.csv", "--name", "shop", *options)
        monkeypatch.chdir(tmp_path / "w")

    return make_workspace


def learned(item_id, name="shop"):
    """Return the aspects and the texts that a data set has for a product."""
    workspace = Workspace.here()
    settings = workspace.settings
    items = curate(workspace.data(name).raw, settings.dataset(name), Filter(enabled=False), settings.split).items
    (item,) = [item for item in items if item.id == item_id]
    return "|".join(map(str, item.aspects)), item.descriptions


def merge(sheet):
    Path("../sheet.csv").write_text(sheet)
    return poet("update", "../sheet.csv", "--merge")


def test_an_export_is_updated_whole_or_in_part_and_no_title_is_learned_from_itself(make):
    make(shopify(range(PRODUCTS)), "--write", "description,title")
    assert learned("d1") == ("title:Dress 1|Size:S", ["Dress number 1."])
    assert learned("d1", "shop-title") == ("Size:S", ["Dress 1"])

    Path("../shop.csv").write_text(shopify(range(PRODUCTS + 1)))
    poet("update")
    assert learned("d40")[1] == ["Dress number 40."]

    merge(shopify([1], body="<p>A <b>new</b> text.</p>"))
    assert learned("d1")[1] == ["A new text."] and learned("d2")[1] == ["Dress number 2."]
    assert learned("d1", "shop-title") == ("Size:S", ["Dress 1"])


def test_magento_without_its_folder_of_pictures_makes_no_workspace(make, tmp_path):
    product = {"attribute_set_code": "Top", "name": "Top"}
    rows = [{"sku": n, **product, "description": f"Top {n}.", "base_image": f"/t/{n}.jpg"} for n in range(PRODUCTS)]
    with pytest.raises(PoetError, match="pub/media/catalog/product beside the export"):
        make(table(*rows))
    assert not (tmp_path / "w").exists()


def test_attribute_columns_are_corrected_together_and_a_written_column_is_none_of_them(make):
    rows = "".join(f"{n},Dress {n},red,silk,Dress number {n}.\n" for n in range(PRODUCTS))
    make(f"id,title,Colour,Material,description\n{rows}", "--write", "description,title")
    assert learned("1") == ("Colour:red|Material:silk", ["Dress number 1."])

    merge("id,Material,Colour,description\n1,wool,blue,\n99,linen,green,A new dress.\n")
    assert learned("1")[0] == "Colour:blue|Material:wool"
    assert learned("99") == ("Colour:green|Material:linen", ["A new dress."])
    with pytest.raises(PoetError, match="has 'Colour' but not 'Material'"):
        merge("id,Colour\n1,black\n")
