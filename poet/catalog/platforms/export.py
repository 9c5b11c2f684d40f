"""A platform's export as a catalogue with one row for each product, and the way back to an import file."""

from collections.abc import Collection, Mapping
from pathlib import Path

from poet.catalog.headers import normalize_header
from poet.catalog.platforms.base import Platform, Product, Records
from poet.catalog.platforms.boilerplate import without_boilerplate
from poet.catalog.platforms.google import GoogleMerchant
from poet.catalog.platforms.magento import Magento
from poet.catalog.platforms.shopify import Shopify
from poet.catalog.platforms.woocommerce import WooCommerce
from poet.catalog.table import Table
from poet.errors import PoetError
from poet.settings import Column
from poet.text.markup import shown_text
from poet.text.segmentation import is_word
from poet.utils.files import atomic_write

PLATFORMS = (Shopify(), Magento(), WooCommerce(), GoogleMerchant())

Texts = Mapping[str, Mapping[str, str]]  # by product id, and then by column: `description`, `title` and so on


class Export:
    """The products in a platform's export."""

    def __init__(self, platform: Platform, records: Records) -> None:
        self.platform = platform
        self.records = records
        self.products = list(platform.products(records))
        self.boilerplate: list[str] = []
        self._plain = {name: self._plain_texts(name) for name in platform.text_columns}

    @classmethod
    def recognise(cls, table: Table) -> "Export | None":
        """Return the export that a table is, by its headers, or None if it is any other sheet."""
        for platform in PLATFORMS:
            keys = list(map(platform.key, table.header))
            if platform.recognises(keys):
                texts = platform.text_columns.values()
                read = {i: key for i, key in enumerate(keys) if key in texts or platform.reads(key)}
                return cls(platform, Records(table, read))
        return None

    @property
    def import_suffix(self) -> str:
        """How the name of an import file usually ends."""
        return self.platform.import_suffixes[0]

    def summary(self) -> str:
        """Return a line that says what was recognised."""
        count = len(self.products)
        return f"Read as a {self.platform.name} export of {count:,} {'product' if count == 1 else 'products'}."

    def column_named(self, header: str) -> str | None:
        """Return Poet's name for a column of texts, given that name or the platform's."""
        for name, key in self.platform.text_columns.items():
            if normalize_header(header) == normalize_header(name) or self.platform.key(header) == key:
                return name
        return None

    def table(self, columns: Mapping[Column, str]) -> Table:
        """Return a row for each product. `columns` may name the text to learn, or turn off the media."""
        written = self.column_named(columns.get("description", "description"))
        if written is None:
            names = ", ".join(self.platform.text_columns)
            raise PoetError(f"the texts of a {self.platform.name} export are {names}, not {columns['description']!r}")

        rows = []
        for index, product in enumerate(self.products):
            texts = {name: plain[index] for name, plain in self._plain.items()}
            title = [f"title:{texts['title']}"] if texts["title"] and written != "title" else []
            cells = [product.id, list(product.media), [*title, *product.aspects], *texts.values()]
            rows.append((product.row, [cell or None for cell in cells]))

        header = ["id", "media", "aspects", *self._plain]
        read = [name for name in ("id", "media", "aspects") if name not in columns]
        positions = {name: header.index(name) for name in read}
        if any(self._plain[written]):  # or `poet check` would show no product
            positions["description"] = header.index(written)
        return Table(header, positions, lambda: iter(rows), export=self)

    def lacking(self, name: str) -> set[str]:
        """Return the ids of the products that have no text in a column, or only boilerplate and pictures."""
        pairs = zip(self.products, self._plain[name], strict=True)
        return {product.id for product, text in pairs if not is_word(text) and name not in product.generated}

    def require_import_name(self, path: Path) -> None:
        """Raise PoetError unless the platform imports a file of this kind."""
        if path.suffix.lower() not in self.platform.import_suffixes:
            raise PoetError(f"{self.platform.name} imports a {' or '.join(self.platform.import_suffixes)} file")

    def write_import(self, path: Path, texts: Texts) -> None:
        """Write the file that sets these texts, and changes nothing else. Raises PoetError."""
        self.require_import_name(path)
        products = {product.id: product for product in self.products}
        if unknown := [name for name in texts if name not in products]:
            raise PoetError(f"the export has no product {unknown[0]!r}")

        named = {name for new in texts.values() for name in new} or {"description"}
        lacking = {name: self.lacking(name) for name in self.platform.text_columns if name in named}
        cells = {name: self._cells(products[name], new, lacking) for name, new in texts.items()}
        written = [self.platform.text_columns[name] for name in lacking]
        with atomic_write(path) as scratch:
            self.platform.write_import(scratch, self.records, written, cells)

    def _cells(
        self, product: Product, new: Mapping[str, str], lacking: Mapping[str, Collection[str]]
    ) -> dict[str, str]:
        """A blank cell would erase a text, so one that is not new is repeated. Pictures and boilerplate stay too."""
        cells = {}
        for name, ids in lacking.items():
            text = new.get(name, "")
            kept = product.texts.get(name, "") if not text or product.id in ids else ""
            cells[self.platform.text_columns[name]] = self.platform.cell(name, text, kept)
        return cells

    def _plain_texts(self, name: str) -> list[str]:
        markups = [self.platform.markup(product.texts.get(name, "")) for product in self.products]
        if name == "title":
            return list(map(shown_text, markups))
        texts, boilerplate = without_boilerplate(markups)
        self.boilerplate += boilerplate
        return texts
