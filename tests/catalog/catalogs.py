"""A small catalogue, and ways to save and check it."""

import csv
import io
import json

from tests.support import poet

HEADER = ["id", "media", "aspects", "description", "pv", "ctr"]

ROWS = [
    ["007", "v/a.mp4", "颜色:红色|材质:纯棉", "红色连衣裙，很好看。", "120000", "0.052"],
    ["1234567890123456789", "v/b.mp4", "颜色:蓝色", 'A "blue", soft; top', "100001", "0.0501"],
    ["at-pv", "v/c.mp4", "", "刚好十万", "100000", "0.2"],
    ["at-ctr", "v/d.mp4", "", "刚好百分之五", "500000", "0.05"],
]

KEPT = [
    {
        "id": "007",
        "media": ["v/a.mp4"],
        "aspects": ["颜色:红色", "材质:纯棉"],
        "descriptions": ["红色连衣裙，很好看。"],
    },
    {
        "id": "1234567890123456789",
        "media": ["v/b.mp4"],
        "aspects": ["颜色:蓝色"],
        "descriptions": ['A "blue", soft; top'],
    },
]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def with_column(column, values):
    """Return ROWS with other values in one column."""
    index = HEADER.index(column)
    return [[*row[:index], value, *row[index + 1 :]] for row, value in zip(ROWS, values, strict=True)]


def check(folder, content, name="catalog.csv", *options):
    """Return the JSON of `poet check` on a file with this content, or on the existing file if the content is None."""
    if content is not None:
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return json.loads(poet("check", folder / name, "--json", "--skip-media", *options))


def kept_descriptions(result):
    return [text for item in result["kept"] for text in item["descriptions"]]
