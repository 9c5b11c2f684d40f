"""`poet check` on a platform's export of many variants. The baseline is each target, or twice half the rows."""

import csv
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import Cost, run
from benchmarks.timing import Options, Row, row

VARIANT_ROWS = 100_000
TARGET_SECONDS = 15
TARGET_MEGABYTES = 500

VARIANTS = list(product(("Black", "Navy"), ("XS", "S", "M", "L", "XL")))
HEADER = ["Handle", "Title", "Body (HTML)", "Vendor", "Type", "Tags"]
HEADER += ["Option1 Name", "Option1 Value", "Option2 Name", "Option2 Value", "Variant Price", "Image Src"]
OTHER_COLUMNS = 32  # of stock, taxes and advertising, which make up Shopify's 44


def export_rows(_: Options) -> Iterator[Row]:
    """Measure the whole command on Shopify's rows, in which every product has HTML of its own."""
    half = _check(VARIANT_ROWS // 2)
    whole = _check(VARIANT_ROWS)
    yield row("export-rows", whole.seconds, TARGET_SECONDS, "s")
    yield row("export-rows-memory", whole.private_megabytes, TARGET_MEGABYTES, "MB")
    yield row("export-rows-growth", whole.seconds, 2 * half.seconds, "s")


def _check(rows: int) -> Cost:
    products = rows // len(VARIANTS)
    with TemporaryDirectory() as scratch:
        export = Path(scratch, "export.csv")
        with export.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow([*HEADER, *(f"Other {number}" for number in range(OTHER_COLUMNS))])
            for number in range(products):
                writer.writerows([*cells, *["false"] * OTHER_COLUMNS] for cells in _product_rows(number))
        cost = run(export.parent, "poet", "check", export, "--skip-media")
    if f"as {products:,} items" not in cost.output:
        raise RuntimeError(cost.output)
    return cost


def _product_rows(number: int) -> Iterator[list[str]]:
    bullets = "".join(f"<li>Feature {point} of style {number}, stitched &amp; taped</li>\n" for point in range(6))
    body = f"<p>Style {number} is a warm jacket. It packs small.</p>\n<ul>\n{bullets}</ul>\n<p>Free shipping.</p>"
    own = [f"Jacket {number}", body, "Acme", "Jackets", "outdoor, winter"]
    for colour, size in VARIANTS:
        picture = f"https://cdn.example.com/{number}-{colour}.jpg"
        yield [f"jacket-{number}", *own, "Color", colour, "Size", size, "59.00", picture]
        own = [""] * len(own)
