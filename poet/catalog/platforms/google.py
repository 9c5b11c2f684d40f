"""A Google Merchant feed, as XML or tab-separated. Items that share an `item_group_id` are one product."""

import csv
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from poet.catalog.cells import cell_text
from poet.catalog.platforms.base import Cells, Platform, Product, Record, Records, write_rows
from poet.errors import PoetError
from poet.text.layout import without_layout

NAMESPACE = "http://base.google.com/ns/1.0"
GENERATED = "trained_algorithmic_media"  # the source type that Google requires of a model's text
MAX_LENGTHS = {"title": 150, "description": 5_000}

_ASPECTS = {
    "brand": "brand",
    "color": "color",
    "size": "size",
    "sizetype": "size type",
    "material": "material",
    "pattern": "pattern",
    "gender": "gender",
    "agegroup": "age group",
}
_PATHS = {"producttype": "type", "googleproductcategory": "category"}  # such as Clothing > Dresses
_MEDIA = ("imagelink", "additionalimagelink", "lifestyleimagelink", "videolink")
_NEXT_LINK = re.compile(r",\s*(?=https?://)")


class GoogleMerchant(Platform):
    name = "Google Merchant"
    text_columns = {"title": "title", "description": "description"}  # noqa: RUF012
    import_suffixes = (".tsv", ".txt", ".xml")
    import_steps = (
        "Data sources, as a supplemental source. Google shows `description` in place of a generated one, "
        "so take that out of the main feed for these products"
    )

    def recognises(self, keys: Collection[str]) -> bool:
        return "id" in keys and "imagelink" in keys

    def reads(self, key: str) -> bool:
        named = ("id", "itemgroupid", "productdetail", "producthighlight", "structuredtitle", "structureddescription")
        return key in (*named, *_ASPECTS, *_PATHS, *_MEDIA)

    def products(self, records: Records) -> Iterable[Product]:
        products: dict[str, Product] = {}
        for record in records:
            name = _product_id(record)
            product = products.get(name) or products.setdefault(name, Product(name, record.row))
            product.texts = self.texts(record) | product.texts
            if generated := [column for column in self.text_columns if f"structured{column}" in record]:
                product.generated = {*product.generated, *generated}
            _add_aspects(product, record)
            for key in _MEDIA:
                for links in record.all(key):
                    product.add_media(*_NEXT_LINK.split(cell_text(links)))
        return products.values()

    def cell(self, name: str, text: str, kept: str) -> str:
        """A feed takes plain text. It leaves a column alone by leaving it empty."""
        if len(text) > MAX_LENGTHS[name]:
            raise PoetError(f"Google takes a {name} of at most {MAX_LENGTHS[name]:,} characters; use --max-length")
        return without_layout(text) if name == "title" else text

    def write_import(self, path: Path, records: Records, written: Sequence[str], cells: Cells) -> None:
        """Write a supplemental feed, with an item for each variant."""
        items = {record.id("id"): cells[_product_id(record)] for record in records if _product_id(record) in cells}
        if path.suffix.lower() == ".xml":
            _write_xml(path, items)
            return
        header = ["id", *(f"structured_{key}" for key in written)]
        rows = ([item, *map(_structured_cell, texts.values())] for item, texts in items.items())
        write_rows(path, header, rows, separator="\t")


def _product_id(record: Record) -> str:
    return record.id("itemgroupid") or record.id("id")


def _add_aspects(product: Product, record: Record) -> None:
    for key, name in _PATHS.items():
        leaves = [cell_text(path).rpartition(">")[2] for path in record.all(key)]
        product.add_aspect(name, *(leaf for leaf in leaves if not leaf.isdigit()))  # a category may be a number
    for key, name in _ASPECTS.items():
        product.add_aspect(name, record.text(key))
    product.add_aspect("highlight", *map(cell_text, record.all("producthighlight")))
    for detail in record.all("productdetail"):
        for name, value in _details(detail):
            product.add_aspect(name, value)


def _details(cell: Any) -> list[tuple[str, str]]:
    """Return the names and values in an element, or in a cell of `section:name:value,section:name:value`."""
    if isinstance(cell, dict):
        return [(cell.get("attribute_name", ""), cell.get("attribute_value", ""))]
    details = re.findall(r'(?:"[^"]*"|[^,"])+', cell_text(cell))
    return [(parts[-2].strip(), parts[-1]) for parts in csv.reader(details, delimiter=":") if len(parts) > 1]


def _structured_cell(text: str) -> str:
    """The quotes keep a colon or a comma in the text from being read as a separator. A row has one line."""
    content = " ".join(text.split()).replace('"', '""')
    return f'{GENERATED}:"{content}"' if text else ""


def _write_xml(path: Path, items: Mapping[str, Mapping[str, str]]) -> None:
    feed = ElementTree.Element("rss", {"version": "2.0", "xmlns:g": NAMESPACE})
    channel = ElementTree.SubElement(feed, "channel")
    for item_id, texts in items.items():
        item = ElementTree.SubElement(channel, "item")
        ElementTree.SubElement(item, "g:id").text = item_id
        for key, text in texts.items():
            if text:
                structured = ElementTree.SubElement(item, f"g:structured_{key}")
                ElementTree.SubElement(structured, "g:digital_source_type").text = GENERATED
                ElementTree.SubElement(structured, "g:content").text = text
    ElementTree.indent(feed)
    ElementTree.ElementTree(feed).write(path, encoding="utf-8", xml_declaration=True)
