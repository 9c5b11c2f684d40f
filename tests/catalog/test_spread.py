"""Sheets that spread a product's pictures and attributes over columns of their own."""

import pytest

from poet.errors import PoetError
from poet.text.aspects import parse_aspects
from tests.catalog.catalogs import as_csv, check

COLUMNS = {
    "SKU": "007",
    "Image 1": "a.jpg",
    "Image 2": "b.jpg|a.jpg",
    "Has image": "yes",
    "Colour": "red|blue",
    "Size": "38",
    "Heel shape": "block",
    "Lining": "-",
    "Price": "EUR 59",
    "Supplier": "Acme",
    "Notes": "ask before publishing",
    "Column7": "12",
    "Short description": "A shoe.",
    "description": "A red shoe.",
}
SHEET = as_csv([COLUMNS, COLUMNS.values()])


def product(folder, sheet, *options):
    (kept,) = check(folder, sheet, "catalog.csv", *options)["kept"]
    return kept["media"], kept["aspects"]


def test_attributes_and_pictures_are_gathered_and_the_shops_own_business_is_not(tmp_path):
    assert product(tmp_path, SHEET) == (
        ["a.jpg", "b.jpg"],
        ["Colour:red", "Colour:blue", "Size:38", "Heel shape:block"],
    )
    read_as = check(tmp_path, SHEET)["read_as"]
    assert read_as["used"][:4] == ["SKU (id)", "Image 1 (media)", "Image 2 (media)", "Colour (aspects)"]
    assert read_as["ignored"] == ["Has image", "Lining", "Price", "Supplier", "Notes", "Column7", "Short description"]


def test_chinese_headers(tmp_path):
    sheet = "货号,主图,图片2,细节图链接,商品名称,颜色分类,闭合方式,成本价,库存,备注\n"
    sheet += "7,a.jpg,b.jpg,c.jpg,靴子,黑色,拉链,五十,有,勿发\n"
    assert product(tmp_path, sheet) == (
        ["a.jpg", "b.jpg", "c.jpg"],
        ["商品名称:靴子", "颜色分类:黑色", "闭合方式:拉链"],
    )


def test_beside_a_column_of_aspects_only_common_attributes_are_added(tmp_path):
    sheet = "id,media,aspects,Material,Shelf\n7,a.jpg,colour:red|fit:slim,silk,top left\n"
    assert product(tmp_path, sheet)[1] == ["colour:red", "fit:slim", "Material:silk"]


def test_the_user_can_name_the_columns_or_have_none(tmp_path):
    named = ["--column", "aspects=Size|Supplier", "--column", "media=Image 1"]
    assert product(tmp_path, SHEET, *named) == (["a.jpg"], ["Size:38", "Supplier:Acme"])
    assert product(tmp_path, SHEET, "--column", "aspects=")[1] == []
    with pytest.raises(PoetError, match="no column 'Fit'"):
        product(tmp_path, SHEET, "--column", "aspects=Size|Fit")


def test_a_caption_jobs_own_columns_are_no_attributes(tmp_path):
    sheet = "id,media,Colour,caption,needs_review,unused_aspects,title\n7,a.jpg,red,A shoe.,true,fit:slim,Shoe\n"
    assert product(tmp_path, sheet)[1] == ["Colour:red"]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (
            "colour=red,climate=Cool|Windy,fabric=cotton, wool",
            "colour:red|climate:Cool|climate:Windy|fabric:cotton, wool",
        ),
        ("颜色=红色；比例=1:2", "颜色:红色|比例:1:2"),
        ("colour=red|size=M|waterproof", "colour:red|size:M|waterproof"),
        ("print:E=mc2|size:M", "print:E=mc2|size:M"),
    ],
)
def test_lists_of_assignments(written, expected):
    assert parse_aspects(written) == parse_aspects(expected.split("|"))
