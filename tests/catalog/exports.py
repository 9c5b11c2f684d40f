"""One small shop as each platform exports it, and each platform's rules for importing a file.

The shop has a dress in two sizes with a description, and a hat without one.
"""

import csv
import io

from tests.catalog.catalogs import as_csv

BODY = "<p>Soft &amp; light.</p>\n<ul>\n<li>Lined</li>\n<li>Side zip</li>\n</ul>"
TEXT = "Soft & light.\n- Lined\n- Side zip"


def table(*records, separator=","):
    header = list(dict.fromkeys(name for record in records for name in record))
    return as_csv([header, *([record.get(name, "") for name in header] for record in records)], delimiter=separator)


SHOPIFY = table(
    {
        "Handle": "dress",
        "Title": "Tea Dress",
        "Body (HTML)": BODY,
        "Vendor": "Acme",
        "Type": "Dresses",
        "Tags": "summer, sale, _hide",
        "Option1 Name": "Size",
        "Option1 Value": "S",
        "Variant Price": "59.00",
        "Image Src": "dress.jpg",
        "Fabric (product.metafields.shopify.fabric)": "silk; cotton",
        "Unit cost (product.metafields.custom.cost)": "12",
    },
    {"Handle": "dress", "Option1 Value": "M", "Variant Price": "61.00", "Variant Image": "dress-m.jpg"},
    {"Handle": "dress", "Image Src": "dress-back.jpg"},
    {
        "Handle": "hat",
        "Title": "Sun Hat",
        "Option1 Name": "Title",
        "Option1 Value": "Default Title",
        "Image Src": "hat.jpg",
    },
)
WOOCOMMERCE = table(
    {
        "ID": "44",
        "Type": "variable",
        "SKU": "dress",
        "Name": "Tea Dress",
        "Published": "1",
        "Description": BODY.replace("\n", "\\n"),
        "Categories": "Women > Dresses",
        "Tags": "summer, sale",
        "Images": "dress.jpg, dress-back.jpg",
        "Attribute 1 name": "Size",
        "Attribute 1 value(s)": "S, M",
        "Attribute 2 name": "Fabric",
        "Attribute 2 value(s)": "silk\\, washed",
    },
    {"ID": "45", "Type": "variation", "Name": "Tea Dress - S", "Parent": "dress", "Regular price": "59"},
    {"ID": "46", "Type": "variation, virtual", "Name": "Tea Dress - M", "Parent": "id:44", "Images": "dress-m.jpg"},
    {"ID": "47", "Type": "simple", "SKU": "hat", "Name": "Sun Hat", "Categories": "Uncategorized", "Images": "hat.jpg"},
)
MAGENTO = table(
    {"sku": "dress-S", "attribute_set_code": "Top", "name": "Tea Dress-S", "description": BODY, "price": "59"},
    {"sku": "dress-M", "attribute_set_code": "Top", "name": "Tea Dress-M", "base_image": "/dress-m.jpg"},
    {
        "sku": "dress",
        "attribute_set_code": "Top",
        "name": "Tea Dress",
        "url_key": "tea-dress",
        "description": BODY,
        "categories": "Default Category/Women/Dresses,Default Category/Sale/Tops,Default Category",
        "base_image": "/dress.jpg",
        "small_image": "no_selection",
        "additional_images": "/dress.jpg,/dress-back.jpg",
        "additional_attributes": "has_options=1,material=Silk, washed|EverCool&trade;,lined=No,sale=Yes,cost=12",
        "configurable_variations": "sku=dress-S,size=S|sku=dress-M,size=M",
    },
    {"sku": "dress", "store_view_code": "fr", "attribute_set_code": "Top", "name": "Robe"},
    {"sku": "hat", "attribute_set_code": "Gear", "name": "Sun Hat", "url_key": "sun-hat", "base_image": "/hat.jpg"},
)
GOOGLE_TSV = table(
    {
        "id": "dress-S",
        "item group id": "dress",
        "title": "Tea Dress",
        "description": BODY.replace("\n", ""),
        "image link": "dress.jpg",
        "additional image link": "dress-back.jpg",
        "price": "59.00 USD",
        "google product category": "2271",
        "product type": "Women > Dresses",
        "size": "S",
        "product detail": 'General:Care:"Wash: cold, by hand"',
    },
    {"id": "dress-M", "item group id": "dress", "title": "Tea Dress", "image link": "dress-m.jpg", "size": "M"},
    {"id": "hat", "title": "Sun Hat", "image link": "hat.jpg"},
    separator="\t",
)
GOOGLE_XML = f"""<?xml version="1.0"?>
<rss xmlns:g="http://base.google.com/ns/1.0" version="2.0"><channel><title>A shop</title>
<item>
  <g:id>dress-S</g:id><g:item_group_id>dress</g:item_group_id><title>Tea Dress</title>
  <description><![CDATA[{BODY}]]></description>
  <g:image_link>dress.jpg</g:image_link><g:additional_image_link>dress-back.jpg</g:additional_image_link>
  <g:product_type>Women &gt; Dresses</g:product_type><g:size>S</g:size>
  <g:shipping><g:country>US</g:country><g:price>5 USD</g:price></g:shipping>
  <g:product_detail>
    <g:attribute_name>Care</g:attribute_name><g:attribute_value>Wash: cold, by hand</g:attribute_value>
  </g:product_detail>
</item>
<item>
  <g:id>dress-M</g:id><g:item_group_id>dress</g:item_group_id><g:size>M</g:size>
  <g:image_link>dress-m.jpg</g:image_link>
</item>
<item><g:id>hat</g:id><title>Sun Hat</title><g:image_link>hat.jpg</g:image_link></item>
</channel></rss>"""

EXPORTS = {
    "shopify.csv": SHOPIFY,
    "woocommerce.csv": WOOCOMMERCE,
    "magento.csv": MAGENTO,
    "google.tsv": GOOGLE_TSV,
    "google.xml": GOOGLE_XML,
}


def records(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline="")))


def imported(export, update):
    """Return an export's rows after an import. A column in the file replaces the cell, even with a blank."""
    rows = records(export)
    updates = records(update)
    if "Handle" in rows[0]:
        return _imported_by_shopify(rows, updates)
    key = next(iter(updates[0]))
    for new in updates:
        (row,) = [row for row in rows if row[key] == new[key] and not row.get("store_view_code")]
        if "name" in new and not new.get("url_key"):  # Magento makes a new address
            row["url_key"] = new["name"]
        row.update(new)
    return rows


def _imported_by_shopify(rows, updates):
    """A product's first row sets its own fields, and a variant whose options the file lacks is deleted."""

    def variant(row):
        return row["Handle"], *(row.get(f"Option{number} Value", "") for number in (1, 2, 3))

    first_rows = {new["Handle"]: new for new in reversed(updates)}
    assert all(new["Title"] for new in first_rows.values())
    listed = set(map(variant, updates))
    assert listed <= set(map(variant, rows))
    kept = [
        row for row in rows if row["Handle"] not in first_rows or variant(row) in listed or not row["Option1 Value"]
    ]
    return [row | first_rows.get(row["Handle"], {}) if row["Title"] else row for row in kept]


def changes(export, update):
    """Return the row, column and new value of each cell that an import changes."""
    pairs = enumerate(zip(records(export), imported(export, update), strict=True))
    return [(i, name, new[name]) for i, (old, new) in pairs for name in new if new[name] != old.get(name)]
