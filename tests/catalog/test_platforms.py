"""Each platform's export as products, and the import file that leads back."""

import csv
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from poet.catalog.platforms.base import as_html
from poet.catalog.platforms.boilerplate import without_boilerplate
from poet.catalog.rows import gather_items
from poet.catalog.source import read_catalog
from poet.errors import PoetError
from poet.settings import Dataset
from poet.text.markup import shown_text
from tests.catalog.catalogs import as_csv, check
from tests.catalog.exports import BODY, EXPORTS, SHOPIFY, TEXT, WOOCOMMERCE, changes, records, table
from tests.support import poet
from tests.workbooks import Page, save_workbook

ASPECTS = {
    "shopify.csv": "vendor:Acme|type:Dresses|tag:summer|Fabric:silk|Fabric:cotton|Size:S|Size:M",
    "woocommerce.csv": "category:Dresses|tag:summer|Size:S|Size:M|Fabric:silk, washed",
    "magento.csv": "category:Women|category:Dresses|material:Silk, washed|material:EverCool™|size:S|size:M",
    "google.tsv": "type:Dresses|size:S|Care:Wash: cold, by hand|size:M",
    "google.xml": "type:Dresses|size:S|Care:Wash: cold, by hand|size:M",
}
CSV_EXPORTS = ["shopify.csv", "woocommerce.csv", "magento.csv"]
NEW_TEXT = 'A <b>"wide"</b> hat: 遮阳 [shop] {{x}} \\n\n- Straw & silk'
NEW_HTML = (
    '<p>A &lt;b&gt;"wide"&lt;/b&gt; hat: 遮阳 &#91;shop&#93; &#123;&#123;x&#125;&#125; &#92;n</p>'
    "<ul><li>Straw &amp; silk</li></ul>"
)


def open_export(folder, name, content=None):
    (folder / name).write_bytes((content or EXPORTS[name]).encode())
    return read_catalog(folder / name, Dataset()).export


def import_text(export, texts, path):
    export.write_import(path, texts)
    return path.read_bytes().decode()


@pytest.mark.parametrize("name", EXPORTS)
def test_a_product_has_its_variants_options_and_photos_and_nothing_internal(name, tmp_path):
    result = check(tmp_path, EXPORTS[name], name)
    dress, hat = result["kept"]
    assert (dress["id"], dress["descriptions"]) == ("dress", [TEXT])
    assert dress["aspects"] == ["title:Tea Dress", *ASPECTS[name].split("|")]
    assert (hat["id"], hat["aspects"], hat["descriptions"]) == ("hat", ["title:Sun Hat"], [])
    first, *others = [photo.removeprefix("media/") for photo in dress["media"]]
    assert (first, sorted(others)) == ("dress.jpg", ["dress-back.jpg", "dress-m.jpg"])
    assert result["read_as"]["platform"].lower().startswith(name.split(".")[0])


@pytest.mark.parametrize("name", CSV_EXPORTS)
def test_an_export_that_a_spreadsheet_saved_or_sorted_has_the_same_products(name, tmp_path):
    header, *rows = csv.reader(EXPORTS[name].splitlines(keepends=True))
    clean = check(tmp_path, EXPORTS[name])["kept"]
    typed = [[int(cell) if cell.isdigit() else cell or None for cell in row] for row in rows]
    save_workbook(tmp_path / "saved.xlsx", Page([["Products"], header, *typed]))
    assert check(tmp_path, None, "saved.xlsx")["kept"] == clean
    assert check(tmp_path, as_csv([header, *rows], delimiter=";").encode("utf-16"))["kept"] == clean

    def unordered(products):
        return {product["id"]: (set(product["aspects"]), product["descriptions"]) for product in products}

    assert unordered(check(tmp_path, as_csv([header, *reversed(rows)]))["kept"]) == unordered(clean)


def test_newer_and_translated_headers_mean_the_same(tmp_path):
    newer = SHOPIFY.replace("Handle,Title,Body (HTML)", "URL handle,Title,Description")
    newer = newer.replace("Image Src", "Product image URL").replace("Variant Image", "Variant image URL")
    assert check(tmp_path, newer)["kept"] == check(tmp_path, SHOPIFY)["kept"]

    header = "ID,类型,SKU,名称,已发布,描述,分类,标签,图片,属性 1 名称,属性 1 值,属性 2 名称,属性 2 值,父级,常规售价\n"
    chinese = header + WOOCOMMERCE.partition("\n")[2]
    assert check(tmp_path, chinese)["kept"] == check(tmp_path, WOOCOMMERCE)["kept"]
    update = import_text(open_export(tmp_path, "zh.csv", chinese), {"hat": {"description": "帽"}}, tmp_path / "i.csv")
    assert update == "SKU,Description\nhat,<p>帽</p>\n"


def test_the_title_is_no_aspect_when_it_is_the_text_to_learn(tmp_path):
    dress, _ = check(tmp_path, WOOCOMMERCE, "w.csv", "--column", "description=Name")["kept"]
    assert dress["descriptions"] == ["Tea Dress"] and "Tea Dress" not in str(dress["aspects"])
    with pytest.raises(PoetError, match="are title, description, short_description, not 'Tags'"):
        check(tmp_path, None, "w.csv", "--column", "description=Tags")


def test_ids_that_a_spreadsheet_rounded_merge_no_products(tmp_path):
    with pytest.raises(PoetError, match="rounded the id"):
        check(tmp_path, SHOPIFY.replace("\nhat,", "\n1.23457E+18,"))


def test_check_shows_what_it_understood(tmp_path):
    (tmp_path / "s.csv").write_text(SHOPIFY)
    lines = poet("check", "s.csv", "--skip-media").splitlines()
    assert "Columns ignored: Variant Price, Unit cost (product.metafields.custom.cost)" in lines
    assert "  media (3): dress.jpg | dress-m.jpg | dress-back.jpg" in lines
    assert "Products with a description: 1 of 2." in lines


@pytest.mark.parametrize("name", CSV_EXPORTS)
def test_an_import_changes_only_the_texts(name, tmp_path):
    export = open_export(tmp_path, name)
    for product in ("hat", "dress"):
        update = import_text(export, {product: {"description": NEW_TEXT}}, tmp_path / "import.csv")
        ((_, column, cell),) = changes(EXPORTS[name], update)
        assert cell == NEW_HTML and column.lower() in ("description", "body (html)")
        assert "59" not in update and ".jpg" not in update


@pytest.mark.parametrize("name", CSV_EXPORTS)
def test_a_new_title_erases_no_description_and_moves_no_page(name, tmp_path):
    texts = {"dress": {"title": "Day Dress"}, "hat": {"description": "A hat."}}
    update = import_text(open_export(tmp_path, name), texts, tmp_path / "import.csv")
    assert [cell for _, _, cell in changes(EXPORTS[name], update)] == ["Day Dress", "<p>A hat.</p>"]


def test_a_woocommerce_product_without_a_sku_is_found_by_its_id(tmp_path):
    export = open_export(tmp_path, "w.csv", WOOCOMMERCE.replace("simple,hat,", "simple,,"))
    texts = {"dress": {"description": "A"}, "id:47": {"description": "B"}}
    assert import_text(export, texts, tmp_path / "i.csv") == "ID,Description\n44,<p>A</p>\n47,<p>B</p>\n"


def test_no_import_is_written_that_would_delete_shopifys_variants(tmp_path):
    export = open_export(tmp_path, "s.csv", "Handle,Title,Image Src\nhat,Sun Hat,hat.jpg\n")
    with pytest.raises(PoetError, match="would delete the variants"):
        export.write_import(tmp_path / "import.csv", {"hat": {"description": "A hat."}})
    assert not (tmp_path / "import.csv").exists()


@pytest.mark.parametrize("name", ["google.tsv", "google.xml"])
def test_googles_feed_marks_each_variants_text_as_generated(name, tmp_path):
    export = open_export(tmp_path, name)
    texts = {"dress": {"description": 'A "tea" dress: <red>\n- Lined'}}
    rows = list(csv.reader(import_text(export, texts, tmp_path / "new.tsv").splitlines(), delimiter="\t"))
    cell = 'trained_algorithmic_media:"A ""tea"" dress: <red> - Lined"'
    assert rows == [["id", "structured_description"], ["dress-S", cell], ["dress-M", cell]]

    items = ElementTree.fromstring(import_text(export, texts, tmp_path / "new.xml")).findall("channel/item")
    assert [[leaf.text for leaf in item.iter() if not len(leaf)] for item in items] == [
        [variant, "trained_algorithmic_media", texts["dress"]["description"]] for variant in ("dress-S", "dress-M")
    ]
    with pytest.raises(PoetError, match=r"imports a \.tsv or"):
        export.write_import(tmp_path / "new.csv", texts)


def test_a_generated_text_in_a_feed_is_neither_learned_nor_written_again(tmp_path):
    feed = "id\timage_link\tstructured_description\nhat\that.jpg\ttrained_algorithmic_media:A hat.\n"
    assert check(tmp_path, feed, "f.tsv")["kept"][0]["descriptions"] == []
    assert open_export(tmp_path, "f.tsv", feed).lacking("description") == set()


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        ('<!DOCTYPE r [<!ENTITY x SYSTEM "secret.txt">]><rss><item><id>&x;</id></item></rss>', "DOCTYPE"),
        ('<!DOCTYPE r [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><rss>&b;</rss>', "DOCTYPE"),
        ("<rss>" + "<a>" * 100_000, "nested more than 32 deep"),
        ("<rss><item><id>H&M</id></item></rss>", r"not well-formed XML .*line 1"),
    ],
    ids=["external entity", "entities within entities", "deep", "unescaped"],
)
def test_a_hostile_or_broken_feed_is_refused(xml, message, tmp_path):
    with pytest.raises(PoetError, match=message):
        check(tmp_path, xml, "feed.xml")


def test_what_the_shop_repeats_is_not_learned_and_what_products_share_is():
    shop = '<p>Free shipping over $50. See <a href="/story">our story</a>.</p><p>全场包邮。</p>'
    sizes = "<table><tr><th>Size</th><th>Chest</th><th>Hip</th></tr><tr><td>8</td><td>80</td><td>90</td></tr></table>"
    facts = "<table><tr><td>Width</td><td>30 cm</td></tr></table>"
    bodies = [f"<p>Style {number}. Made with love.</p><ul><li>Lined</li></ul>{shop}{sizes}" for number in range(6)]
    colours = ["<p>One dress in many colours.</p>"] * 9

    texts, boilerplate = without_boilerplate([*bodies, *colours, shop, facts])
    assert texts[0] == "Style 0.\n- Lined"
    assert texts[-3:] == ["One dress in many colours.", "", "Width 30 cm"]
    assert set(boilerplate) == {"Free shipping over $50.", "See our story.", "全场包邮。", "Made with love."}


def test_pictures_and_boilerplate_are_no_description_and_survive_an_import(tmp_path):
    old = '<img src="detail.jpg"><p>Free shipping.</p>'
    product = {"Title": "Hat", "Body (HTML)": old, "Option1 Name": "Size", "Option1 Value": "S"}
    rows = [{"Handle": name, **product} for name in "abc"] + [{"Handle": "d", **product, "Body (HTML)": BODY + old}]
    export = open_export(tmp_path, "s.csv", table(*rows))
    assert export.lacking("description") == {"a", "b", "c"}
    (row,) = records(import_text(export, {"a": {"description": "A hat."}}, tmp_path / "import.csv"))
    assert row["Body (HTML)"] == f"<p>A hat.</p>{old}"


@given(st.lists(st.tuples(st.sampled_from(["", "- "]), st.text("Z棉<>&\"'{[\\", min_size=1)), min_size=1))
def test_a_shop_shows_a_text_as_it_was_written(lines):
    markup = as_html("\n".join(mark + line for mark, line in lines))
    blocks = ElementTree.fromstring(f"<body>{markup}</body>").iter()
    shown = [("- " * (block.tag == "li"), block.text) for block in blocks if block.tag in ("p", "li")]
    assert shown == lines and not set(markup) & set("{[\\")


@pytest.mark.parametrize(
    ("name", "products", "photos"),
    [
        ("shopify-snowdevil.csv", 278, 412),
        ("shopify-apparel.csv", 20, 20),
        ("woocommerce.csv", 18, 26),
        ("magento/products.csv", 10, 49),
        ("google-merchant.xml", 5, 9),
    ],
)
def test_real_exports(name, products, photos, shared, tmp_path):
    file = shared / "exports" / name
    catalog = read_catalog(file, Dataset())
    items, dropped = gather_items(catalog, None, need_description=True)
    assert len(items) == products and not dropped
    assert sum(len(item.media) for item in items) == photos
    texts = [str(text) for item in items for text in (*item.aspects, *item.descriptions)]
    assert not re.findall(r"</?[a-z][^<>]*>|&#?\w+;|demonstration store", "\n".join(texts))

    if file.suffix == ".csv":
        export = catalog.export
        new = {item.id: {"description": "New."} for item in items}
        changed = changes(file.read_bytes().decode(), import_text(export, new, tmp_path / "import.csv"))
        assert len(changed) == products and all(shown_text(cell).startswith("New.") for _, _, cell in changed)
