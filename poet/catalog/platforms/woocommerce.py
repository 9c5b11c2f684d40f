"""WooCommerce's product CSV. A variation's row names its parent, by SKU or as `id:44`."""

import logging
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from poet.catalog.attributes import public
from poet.catalog.cells import FORMULA_GUARD
from poet.catalog.platforms.base import Cells, Platform, Product, Record, Records, escape, write_rows
from poet.errors import PoetError

# WooCommerce writes its headers in the shop's language.
_CHINESE_KEYS = {
    "类型": "type",
    "名称": "name",
    "已发布": "published",
    "简短描述": "shortdescription",
    "描述": "description",
    "常规售价": "regularprice",
    "分类": "categories",
    "标签": "tags",
    "品牌": "brands",
    "图片": "images",
    "父级": "parent",
}
# It reads these in a shop of any language.
_IMPORT_HEADERS = {
    "id": "ID",
    "sku": "SKU",
    "name": "Name",
    "description": "Description",
    "shortdescription": "Short description",
}
_CHINESE_ATTRIBUTE = re.compile(r"属性(\d+)(名称|值)")
_ATTRIBUTE_KEY = re.compile(r"attribute(\d+)(name|values)")
_TELLING_KEYS = ("published", "visibilityincatalog", "regularprice", "parent", "attribute1name")
_TERMS = {"categories": "category", "tags": "tag", "brands": "brand"}
_NO_CATEGORY = ("Uncategorized", "Uncategorised", "未分类")
_LIST_SEPARATOR = re.compile(r"(?<!\\),")
_ESCAPED_LINE_END = re.compile(r"(?<!\\)\\n")

log = logging.getLogger("poet")


class WooCommerce(Platform):
    name = "WooCommerce"
    text_columns = {"title": "name", "description": "description", "short_description": "shortdescription"}  # noqa: RUF012
    import_steps = 'Products > Import, with "Update existing products"'

    def key(self, header: Any) -> str:
        key = super().key(header)
        if attribute := _CHINESE_ATTRIBUTE.fullmatch(key):
            return f"attribute{attribute[1]}{'name' if attribute[2] == '名称' else 'values'}"
        return _CHINESE_KEYS.get(key, key)

    def recognises(self, keys: Collection[str]) -> bool:
        return "type" in keys and "name" in keys and sum(key in keys for key in _TELLING_KEYS) > 1

    def reads(self, key: str) -> bool:
        return key in ("id", "sku", "type", "parent", "images", *_TERMS) or bool(_ATTRIBUTE_KEY.fullmatch(key))

    def products(self, records: Records) -> Iterable[Product]:
        numbers = {int(match[1]) for key in records.headers if (match := _ATTRIBUTE_KEY.fullmatch(key))}
        attributes = [(f"attribute{number}name", f"attribute{number}values") for number in sorted(numbers)]
        products = []
        parents: dict[str, Product] = {}
        variations: dict[str, Product] = {}  # all of a parent's in one, by the name that they give it
        for record in records:
            if _is_variation(record):
                parent = record.id("parent")
                product = variations.setdefault(parent, Product(parent, record.row))
            else:
                product = Product(_product_id(record), record.row, self.texts(record))
                products.append(product)
                parents[f"id:{record.id('id')}"] = parents[record.id("sku")] = product
                for key, name in _TERMS.items():
                    terms = [term.rpartition(">")[2].strip() for term in _split_list(record.text(key))]
                    product.add_aspect(name, *(term for term in public(terms) if term not in _NO_CATEGORY))
            for name, values in attributes:
                product.add_aspect(record.text(name) or "option", *_split_list(record.text(values)))
            product.add_media(*_split_list(record.text("images")))

        for name, variation in variations.items():
            if name and name in parents:
                parents[name].aspects |= variation.aspects
                parents[name].media |= variation.media
            else:
                log.warning("The variations from row %s are left out: no product is their parent.", variation.row)
        return products

    def markup(self, cell: str) -> str:
        """WordPress shows a line's end as one, though HTML does not."""
        text = _ESCAPED_LINE_END.sub("\n", FORMULA_GUARD.sub("", cell)).replace("\\\\n", "\\n")
        return text if "<p" in text else re.sub(r"(?<!>)\r?\n", "<br>", text)

    def cell(self, name: str, text: str, kept: str) -> str:
        cell = super().cell(name, text, FORMULA_GUARD.sub("", kept))  # an import would store the guard
        return escape(cell) if text and name == "title" else cell  # WordPress takes a title for HTML

    def write_import(self, path: Path, records: Records, written: Sequence[str], cells: Cells) -> None:
        """A blank SKU would erase the shop's, so a file has either SKUs, which hold in any copy of the shop, or IDs."""
        found = [record for record in records if not _is_variation(record) and _product_id(record) in cells]
        match_by = "sku" if all("sku" in record for record in found) else "id"
        if not all(match_by in record for record in found):
            raise PoetError("some products have no ID and some no SKU; export again with the ID column")
        rows = ([record.id(match_by), *cells[_product_id(record)].values()] for record in found)
        write_rows(path, [_IMPORT_HEADERS[key] for key in (match_by, *written)], rows)


def _product_id(record: Record) -> str:
    number = record.id("id")
    return record.id("sku") or (f"id:{number}" if number.isdigit() else number)  # a row of totals has a word there


def _is_variation(record: Record) -> bool:
    return "variation" in record.text("type")  # as in `variation, virtual`


def _split_list(text: str) -> list[str]:
    return [entry.replace("\\,", ",") for entry in _LIST_SEPARATOR.split(FORMULA_GUARD.sub("", text))]
