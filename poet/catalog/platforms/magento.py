"""Magento's product CSV. A configurable product's row lists its children, each of which has a row too."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from poet.catalog.attributes import is_internal, public
from poet.catalog.platforms.base import Cells, Platform, Product, Record, Records, write_rows

MEDIA_FOLDER = "media"

_MEDIA = ("baseimage", "additionalimages", "smallimage", "thumbnailimage")
_NO_PICTURE = "no_selection"
_NEXT_PAIR = re.compile(r",(?=\w+=)")  # a value may hold commas
_NEXT_CHILD = re.compile(r"\|(?=sku=)")
_NEXT_CATEGORY = re.compile(r"(?<!\\),")
_NEXT_LEVEL = re.compile(r"(?<!\\)/")


class Magento(Platform):
    name = "Magento"
    text_columns = {"title": "name", "description": "description", "short_description": "shortdescription"}  # noqa: RUF012
    import_steps = 'System > Import, as Products, with the behaviour "Add/Update"'
    media_steps = f"copy or link the shop's pub/media/catalog/product beside the export as `{MEDIA_FOLDER}`"

    def recognises(self, keys: Collection[str]) -> bool:
        return "sku" in keys and "attributesetcode" in keys

    def reads(self, key: str) -> bool:
        named = ("sku", "urlkey", "storeviewcode", "categories", "countryofmanufacture")
        return key in (*named, "additionalattributes", "configurablevariations", *_MEDIA)

    def products(self, records: Records) -> Iterable[Product]:
        parents = defaultdict(list)  # a child's row may come before its parent's
        for record in _default_rows(records):
            for child in _children(record):
                parents[child.get("sku")].append(record.id("sku"))

        products = []
        photos_of_children: dict[str, dict[str, None]] = defaultdict(dict)
        for record in _default_rows(records):
            sku = record.id("sku")
            for parent in parents.get(sku, ()):
                photos_of_children[parent] |= dict.fromkeys(_photos(record))
            if sku not in parents:
                products.append(self._product(record))
        for product in products:
            product.add_media(*photos_of_children.get(product.id, ()))
        return products

    def write_import(self, path: Path, records: Records, written: Sequence[str], cells: Cells) -> None:
        """Magento makes a new address of a new name, unless the file has the old one."""
        keys = ["sku", *written, *(["urlkey"] if "name" in written else [])]
        found = (record for record in _default_rows(records) if record.id("sku") in cells)
        rows = (map(Record(record, **cells[record.id("sku")]).text, keys) for record in found)
        headers = {"urlkey": "url_key", "shortdescription": "short_description"}
        write_rows(path, [headers.get(key, key) for key in keys], rows)

    def _product(self, record: Record) -> Product:
        product = Product(record.id("sku"), record.row, self.texts(record))
        for category in _NEXT_CATEGORY.split(record.text("categories")):
            _, *levels = _NEXT_LEVEL.split(category)  # the root is the same for the whole shop
            if not any(map(is_internal, levels)):
                product.add_aspect("category", *(level.replace("\\", "") for level in levels))
        product.add_aspect("made in", record.text("countryofmanufacture"))
        for code, values in _pairs(record.text("additionalattributes")).items():
            if values != "No" and not is_internal(code):
                product.add_aspect(code.replace("_", " "), *(value.strip('"') for value in values.split("|")))
        for child in _children(record):
            for code in public(name for name in child if name != "default"):
                product.add_aspect(code.replace("_", " "), child[code])
        product.add_media(*_photos(record))
        return product


def _default_rows(records: Records) -> Iterator[Record]:
    """A row with a store view holds only that view's translations."""
    return (record for record in records if "storeviewcode" not in record)


def _pairs(text: str) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in _NEXT_PAIR.split(text))
    return {code: value for code, _, value in pairs if value}


def _children(record: Record) -> list[dict[str, str]]:
    return [_pairs(child) for child in _NEXT_CHILD.split(record.text("configurablevariations")) if child]


def _photos(record: Record) -> list[str]:
    names = [name.strip() for key in _MEDIA for name in record.text(key).split(",")]
    pictures = [name for name in names if name and name != _NO_PICTURE]
    return [name if "://" in name else f"{MEDIA_FOLDER}/{name.lstrip('/')}" for name in pictures]
