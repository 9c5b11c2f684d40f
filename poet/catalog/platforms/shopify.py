"""Shopify's product CSV. Rows that share a handle are one product, and the first has its title and text."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from poet.catalog.attributes import is_internal, public
from poet.catalog.cells import cell_text
from poet.catalog.platforms.base import Cells, Platform, Product, Record, Records, write_rows
from poet.errors import PoetError

_NEWER_KEYS = {
    "urlhandle": "handle",
    "description": "bodyhtml",
    "productimageurl": "imagesrc",
    "variantimageurl": "variantimage",
}
_OPTIONS = [(f"option{number}name", f"option{number}value") for number in (1, 2, 3)]
_OPTION_KEY = re.compile(r"option[123](name|value|linkedto)")
_NO_OPTION = "Default Title"  # the one variant of a product that has none
_ASPECTS = {"vendor": "vendor", "type": "type", "googleshoppinggender": "gender", "googleshoppingagegroup": "age group"}
_MEDIA = ("imagesrc", "variantimage")
_METAFIELD = re.compile(r"(?P<label>.+) \(product\.metafields\.(?:shopify|custom)\.[\w-]+\)")
_METAFIELD_KEY = "metafield:"
_NO_PLAIN_VALUE = ("gid://", "http", "{", "[")  # a reference, a link or JSON


class Shopify(Platform):
    name = "Shopify"
    text_columns = {"title": "title", "description": "bodyhtml"}  # noqa: RUF012
    import_steps = 'Products > Import, with "Overwrite products with matching handles"'

    def key(self, header: Any) -> str:
        metafield = _METAFIELD.fullmatch(cell_text(header))
        if metafield and not is_internal(metafield["label"]):
            return _METAFIELD_KEY + metafield["label"]
        key = super().key(header)
        return _NEWER_KEYS.get(key, key)

    def recognises(self, keys: Collection[str]) -> bool:
        return "handle" in keys and any(key in keys for key in ("option1name", "imagesrc"))

    def reads(self, key: str) -> bool:
        named = ("handle", "tags", "productcategory", *_ASPECTS, *_MEDIA)
        return key in named or key.startswith(_METAFIELD_KEY) or bool(_OPTION_KEY.fullmatch(key))

    def products(self, records: Records) -> Iterable[Product]:
        products: dict[str, Product] = {}
        option_names: dict[tuple[str, str], str] = {}  # only a product's first row has them
        variants: list[tuple[str, str, str]] = []
        for record in records:
            handle = record.id("handle")
            product = products.get(handle) or products.setdefault(handle, Product(handle, record.row))
            if not product.texts and (texts := self.texts(record)):  # in any row, if a sheet was sorted
                product.row = record.row
                product.texts = texts
                _add_own_aspects(product, record)
            for name, value in _OPTIONS:
                if name in record:
                    option_names[handle, value] = record.text(name)
                if value in record:
                    variants.append((handle, value, record.text(value)))
            product.add_media(*map(record.text, _MEDIA))

        for handle, option, value in variants:
            if value != _NO_OPTION:
                products[handle].add_aspect(option_names.get((handle, option), "option"), value)
        return products.values()

    def write_import(self, path: Path, records: Records, written: Sequence[str], cells: Cells) -> None:
        """Shopify wants the title, and replaces the variants unless the file lists their options."""
        options = list(filter(_OPTION_KEY.fullmatch, records.headers))
        if not {"title", "option1name", "option1value"}.issubset(records.headers):
            raise PoetError(
                "an import without Title and the Option1 columns would delete the variants; export them too"
            )
        keys = list(dict.fromkeys(["handle", "title", *written, *options]))

        def rows() -> Iterator[list[str]]:
            for record in records:
                new = cells.get(record.id("handle"))
                is_only_a_picture = "title" not in record and "option1value" not in record
                if new is not None and not is_only_a_picture:
                    row = Record(record, **new) if "title" in record else record
                    yield list(map(row.text, keys))

        write_rows(path, [records.headers.get(key, "Body (HTML)") for key in keys], rows())


def _add_own_aspects(product: Product, record: Record) -> None:
    for key, name in _ASPECTS.items():
        product.add_aspect(name, record.text(key))
    product.add_aspect("category", record.text("productcategory").rpartition(">")[2])
    product.add_aspect("tag", *public(record.text("tags").split(",")))
    for key in record:
        if key.startswith(_METAFIELD_KEY) and not record.text(key).startswith(_NO_PLAIN_VALUE):
            product.add_aspect(key.removeprefix(_METAFIELD_KEY), *record.text(key).split(";"))
