"""A row becomes an item of plain text, or is dropped with a reason."""

import json

import pytest

from poet.catalog.curation import curate
from poet.settings import Dataset, Filter, Split
from tests.catalog.catalogs import HEADER, KEPT, ROWS, as_csv, check, kept_descriptions, with_column


@pytest.mark.parametrize(
    ("column", "value", "reason"),
    [
        ("id", "", "id is empty"),
        ("id", "1.23457E+18", "rounded the id"),
        ("media", "ftp://example.com/a.mp4", "is a URL that is not read"),
        ("description", " … ", "description is empty"),
        ("pv", "many", "pv 'many' is not a number"),
        ("pv", "-5", "pv '-5' is not a number"),
        ("ctr", "", "ctr is empty"),
        ("id", "nan", "id is empty"),
        ("description", "NULL", "description is empty"),
        ("aspects", "#N/A", "aspects is the spreadsheet error #N/A"),
        ("description", "#REF!", "description is the spreadsheet error #REF!"),
        pytest.param("description", "长" * 5001, "description has 5,001 characters; the limit is 5,000", id="long"),
        pytest.param("description", "<p>x" * 1_250_000, "description has 5,000,000 characters", id="huge"),
        pytest.param(
            "aspects", "|".join(f"k:{i}" for i in range(10_000)), "10,000 aspects; the limit is 1,000", id="many"
        ),
        pytest.param("aspects", "k:" + "长" * 20_000, "the aspects have 20,001 characters", id="long aspect"),
        ("ctr", "120%", "more than 100%"),
    ],
)
def test_a_bad_row_costs_only_itself(column, value, reason, tmp_path):
    bad_row = with_column(column, [value] * len(ROWS))[0]
    result = check(tmp_path, as_csv([HEADER, bad_row, ROWS[1]]))
    assert result["kept"] == KEPT[1:]
    assert reason in result["dropped"][0]["reason"]


@pytest.mark.parametrize(
    "aspects",
    [
        {"colour": float("nan"), "size": None, "fit": ["slim", float("nan")]},
        [None, float("nan"), "fit:slim"],
        "colour:nan|size:None|NULL|fit:slim|age:<NA>",
        "{'colour': nan, 'size': None, 'fit': 'slim'}",
        "[nan, 'fit:slim']",
    ],
)
def test_missing_values_are_absent(aspects, tmp_path):
    record = {"id": 1, "media": [None, "a.jpg"], "aspects": aspects, "description": [None, "nan", "Tee."]}
    (tmp_path / "c.jsonl").write_text(json.dumps(record | {"product_id": "nan", "split": "None"}))
    (item,) = curate(tmp_path, Dataset(catalog="c.jsonl"), Filter(enabled=False), Split()).items
    assert (item.media, item.aspects, item.descriptions) == (["a.jpg"], [("fit", "slim")], ["Tee."])
    assert item.product_id == ""


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        (
            "<p>Soft&nbsp;tee &amp; cap.</p><ul><li>Crew neck</li><li>Slim</li></ul>",
            "Soft tee & cap.\n- Crew neck\n- Slim",
        ),
        ('红<span style="color:red">色</span><B>连衣裙</B><img src="a.jpg"><!-- 旧 -->', "红色连衣裙"),
        ("<style>p {margin: 0}</style><script>go()</script>Tee<br/>Cap<o:p></o:p>", "Tee\nCap"),
        ("&lt;p&gt;It&#39;s H&amp;amp;M&amp;nbsp;new&lt;/p&gt;", "It's H&M new"),
        ("<table><tr><td nowrap>Fit</td><td>slim</td></tr></table>", "Fit slim"),
    ],
)
def test_html_becomes_plain_text(written, plain, tmp_path):
    assert kept_descriptions(check(tmp_path, as_csv([HEADER[:4], ["1", "a.jpg", "", written]]))) == [plain]


@pytest.mark.parametrize(
    "text", ["a < b > c", "a<b and c>d", "S&M; H&M, R&D&notes", "采用<UNK>面料", "<S> or <M> <3", "<style> tip"]
)
def test_text_that_only_looks_like_html_survives(text, tmp_path):
    rows = [["1", "a.jpg", f"k:{text}", text], ["2", "b.jpg", f"<b>k</b>:{text}", f"<p>{text}</p>"]]
    kept = check(tmp_path, as_csv([HEADER[:4], *rows]))["kept"]
    assert [(item["aspects"], item["descriptions"]) for item in kept] == [([f"k:{text}"], [text])] * 2


@pytest.mark.parametrize(
    "aspects",
    [
        '<ul><li style="color:red;margin:0">brand:&nbsp;H&amp;M</li><li>lining:none</li></ul>',
        "<b>brand:</b> H&#38;M\nlining:none",
        '{"brand": "<a href=\\"x\\">H&amp;M</a>", "<i>lining</i>": "none"}',
    ],
)
def test_html_in_aspects_becomes_plain_text(aspects, tmp_path):
    (item,) = check(tmp_path, as_csv([HEADER[:4], ["1", "a.jpg", aspects, "Tee."]]))["kept"]
    assert item["aspects"] == ["brand:H&M", "lining:none"]


def test_the_limit_on_a_description_counts_no_markup_and_holds_in_curate(tmp_path):
    rows = [["1", "a.jpg", "", "<b>长</b>" * 5000], ["2", "b.jpg", "", "长" * 5001]]
    (tmp_path / "catalog.csv").write_text(as_csv([HEADER[:4], *rows]))
    curated = curate(tmp_path, Dataset(), Filter(enabled=False), Split())
    assert [item.descriptions for item in curated.items] == [["长" * 5000]]
    assert [(row.row, row.kind) for row in curated.dropped] == [(3, "invalid")]


def test_rows_that_repeat_an_id_are_its_references(tmp_path):
    result = check(tmp_path, "id,media,description\n1,a.mp4,red\n1,a.mp4,crimson\n1,.\\a.mp4,red\n")
    assert result["kept"] == [{"id": "1", "media": ["a.mp4"], "aspects": [], "descriptions": ["red", "crimson"]}]
    assert [row["row"] for row in result["dropped"]] == [4]
