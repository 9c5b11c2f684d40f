"""Catalogues as people save them, through `poet check`."""

import csv
import io
import json

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook
from pyarrow import parquet

from poet.catalog.curation import curate
from poet.catalog.items import Item
from poet.catalog.splits import assign_splits
from poet.catalog.traffic import parse_count
from poet.errors import PoetError
from poet.settings import Dataset, Filter, Split, load_settings
from tests.support import poet

HEADER = ["id", "media", "aspects", "description", "pv", "ctr"]
ROWS = [
    ["007", "v/a.mp4", "颜色:红色|材质:纯棉", "红色连衣裙，很好看。", "120000", "0.052"],
    ["1234567890123456789", "v/b.mp4", "颜色:蓝色", 'A "blue", soft; top', "100001", "0.0501"],
    ["at-pv", "v/c.mp4", "", "刚好十万", "100000", "0.2"],
    ["at-ctr", "v/d.mp4", "", "刚好百分之五", "500000", "0.05"],
]
KEPT = [
    {"id": "007", "aspects": ["颜色:红色", "材质:纯棉"], "descriptions": ["红色连衣裙，很好看。"]},
    {"id": "1234567890123456789", "aspects": ["颜色:蓝色"], "descriptions": ['A "blue", soft; top']},
]


@pytest.fixture(autouse=True)
def outside_any_workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def as_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def check(folder, content, name="catalog.csv", *options):
    if content is not None:
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return json.loads(poet("check", folder / name, "--json", "--skip-media", *options))


def with_column(index, values):
    return [[*row[:index], value, *row[index + 1 :]] for row, value in zip(ROWS, values, strict=True)]


def test_both_thresholds_are_strict_and_every_dropped_row_has_a_reason(tmp_path):
    assert check(tmp_path, as_csv([HEADER, *ROWS])) == {
        "kept": KEPT,
        "dropped": [
            {"id": "at-pv", "row": 4, "reason": "pv 100,000 is not above 100,000"},
            {"id": "at-ctr", "row": 5, "reason": "ctr 5% is not above 5%"},
        ],
    }


SAVED_AS = {
    "bom": as_csv([HEADER, *ROWS]).encode("utf-8-sig"),
    "gb18030": as_csv([HEADER, *ROWS]).encode("gb18030"),
    "utf-16 with tabs": as_csv([HEADER, *ROWS], delimiter="\t").encode("utf-16"),
    "semicolons": as_csv([HEADER, *ROWS], delimiter=";"),
    "old Mac lines": as_csv([HEADER, *ROWS], lineterminator="\r"),
    "title and empty rows": as_csv([["秋季, 导出"], [], HEADER, ROWS[0], [], [""] * 6, *ROWS[1:], []]),
    "header case and spaces": as_csv([[f" {name.upper()} " for name in HEADER], *ROWS]),
    "Chinese headers": as_csv([["编号", "视频", "商品属性", "文案", "浏览量", "点击率"], *ROWS]),
    "a shop's headers": as_csv([["商品ID", "视频地址", "宝贝属性", "宝贝描述", "访问量", "点击率"], *ROWS]),
    "protected ids": as_csv([HEADER, *with_column(0, [f'="{row[0]}"' for row in ROWS])]),
    "joined exports": as_csv([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "units and sums": as_csv([HEADER, ["", "", "", "", "次", "%"], *ROWS, ["合计", "", "", "", "820001", ""]]),
    "a code fence": f"```csv\n{as_csv([HEADER, *ROWS])}```\n",
    "a header in two languages": as_csv([["编号", "视频", "属性", "文案", "", ""], HEADER, *ROWS]),
    "percent signs": as_csv([HEADER, *with_column(5, ["5.2%", "5,01 %", "20％", "5%"])]),
    "bare percentages": as_csv([HEADER, *with_column(5, ["5.2", "5.01", "20", "5"])]),
    "percent in the header": as_csv([[*HEADER[:5], "CTR (%)"], *with_column(5, ["5.2", "5.01", "0.2", "0.9"])]),
    "grouped counts": as_csv([HEADER, *with_column(4, ["12万", "100,001", "100.000", "500 000"])]),
    "control codes": as_csv([HEADER, *with_column(3, [f"\x1b[32m{row[3]}\x1b[0m\0" for row in ROWS])]),
    "clicks": as_csv([[*HEADER[:5], "clicks"], *with_column(5, [6240, 5001, 20000, 25000])]),
    "other aspect forms": as_csv([HEADER, *with_column(2, ["颜色#红色*材质#纯棉", '{"颜色": "蓝色"}', "", ""])]),
    "full-width separators": as_csv([HEADER, *with_column(2, ["颜色：红色｜材质：纯棉", "颜色： 蓝色｜", "", ""])]),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_saved_form_gives_the_clean_result(form, tmp_path):
    found = check(tmp_path, SAVED_AS[form])
    assert found["kept"] == KEPT
    assert [row["id"] for row in found["dropped"]] == ["at-pv", "at-ctr"]


def test_every_format_gives_the_same(tmp_path):
    typed = [[*row[:4], int(row[4]), float(row[5])] for row in ROWS]
    records = [dict(zip(HEADER, row, strict=True)) for row in typed]
    book = Workbook()
    sheet = book.create_sheet("second")
    for row in (["Title"], HEADER, *typed):
        sheet.append(row)
    book.save(tmp_path / "c.xlsx")
    parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "c.parquet")
    records[0]["aspects"], records[1]["id"] = {"颜色": "红色", "材质": ["纯棉"]}, int(records[1]["id"])
    (tmp_path / "c.jsonl").write_text("\n\n".join(map(json.dumps, records)))
    for name in ("c.xlsx", "c.parquet", "c.jsonl"):
        assert check(tmp_path, None, name)["kept"] == KEPT, name


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (as_csv([HEADER, *with_column(5, ["5.2", "0.06", "7", "8"])]), r"percentage \(5.2 in row 2\) or a fraction"),
        (as_csv([HEADER, *with_column(5, ["0.8", "0.45", "0.2", "0.9"])]), "a percentage below 1"),
        (as_csv([HEADER, ROWS[0], ["007", "v/other.mp4", *ROWS[0][2:]]]), "rows 2 and 3 share the id 007"),
        (as_csv([["code", *HEADER[1:]], *ROWS]), "no header row with the columns `id` and `media`"),
        (as_csv([[*HEADER, "Video"], *ROWS]), "'media' and 'Video' could both be"),
        ("id,media,description\n1,a.mp4,red, soft\n", "row 2 has more cells than the header"),
        ('id,media,description\n1,a.mp4,"red\n2,b.mp4,blue\n', "row 2 opens a quote"),
        ("id,media,description,pv\n1,a.mp4,red,5\n", "filter.enabled"),
        ("", "no header row"),
    ],
)
def test_an_ambiguous_file_gets_its_cause(content, message, tmp_path):
    with pytest.raises(PoetError, match=message):
        check(tmp_path, content)


@pytest.mark.parametrize(
    ("index", "value", "reason"),
    [
        (0, "", "id is empty"),
        (0, "1.23457E+18", "rounded the id"),
        (1, "", "media is empty"),
        (1, "https://example.com/a.mp4", "is a URL"),
        (3, " … ", "description is empty"),
        (4, "many", "pv 'many' is not a number"),
        (4, "-5", "pv '-5' is not a number"),
        (5, "", "ctr is empty"),
        (0, "nan", "id is empty"),
        (1, "None", "media is empty"),
        (3, "NULL", "description is empty"),
        (2, "#N/A", "aspects is the spreadsheet error #N/A"),
        (3, "#REF!", "description is the spreadsheet error #REF!"),
        pytest.param(3, "长" * 5001, "description has 5,001 characters; the limit is 5,000", id="long"),
        pytest.param(3, "<p>x" * 1_250_000, "description has 5,000,000 characters", id="huge"),
        pytest.param(2, "|".join(f"k:{i}" for i in range(10_000)), "10,000 aspects; the limit is 1,000", id="many"),
        pytest.param(2, "k:" + "长" * 20_000, "the aspects have 20,001 characters", id="long aspect"),
        (5, "120%", "more than 100%"),
    ],
)
def test_a_bad_row_costs_only_itself(index, value, reason, tmp_path):
    found = check(tmp_path, as_csv([HEADER, *with_column(index, [value] * 4)[:1], ROWS[1]]))
    assert found["kept"] == KEPT[1:]
    assert reason in found["dropped"][0]["reason"]


@pytest.mark.parametrize(
    ("text", "encoding"), [("纯棉T恤，透气", "gb18030"), ("Robe d’été en crêpe", "cp1252"), ("crêpe", "utf-8")]
)
def test_a_single_row_is_enough_to_tell_the_encoding(text, encoding, tmp_path):
    assert check(tmp_path, f"id,media,description\n1,a.mp4,{text}\n".encode(encoding))["kept"][0]["descriptions"] == [
        text
    ]


def descriptions(found):
    return [text for item in found["kept"] for text in item["descriptions"]]


ENGLISH = "id,media,description\n" + "".join(f"{i},{i}.jpg,The softest shirt that we have made.\n" for i in range(300))


def test_big5_is_detected(tmp_path):
    text = "深藍色的純棉襯衫，柔軟又透氣，上班或休閒時都很適合穿著。"
    assert descriptions(check(tmp_path, f"id,media,description\n1,a.jpg,{text}\n".encode("big5"))) == [text]


def test_one_chinese_description_among_english_ones_is_detected(tmp_path):
    text = "红色雪纺连衣裙，轻盈飘逸。"
    assert descriptions(check(tmp_path, f"{ENGLISH}x,x.jpg,{text}\n".encode("gb18030")))[-1] == text


@pytest.mark.parametrize("above", ["id,media,description\n", ENGLISH], ids=["alone", "among English"])
@pytest.mark.parametrize(
    ("text", "encoding"), [("棉", "gb18030"), ("女装", "gb18030"), ("雪紡", "big5"), ("Красное платье", "cp1251")]
)
def test_an_uncertain_encoding_must_be_named(text, encoding, above, tmp_path):
    content = f"{above}x,x.jpg,{text}\n".encode(encoding)
    with pytest.raises(PoetError, match="--encoding"):
        check(tmp_path, content)
    assert descriptions(check(tmp_path, content, "c.csv", "--encoding", encoding))[-1] == text


@pytest.mark.parametrize(("encoding", "message"), [("ascii", "c.csv is not ascii text"), ("hex", "not an encoding")])
def test_a_wrong_encoding_is_refused(encoding, message, tmp_path):
    with pytest.raises(PoetError, match=message):
        check(tmp_path, f"{ENGLISH}x,x.jpg,棉\n".encode("gb18030"), "c.csv", "--encoding", encoding)


def test_init_and_update_save_the_encoding(tmp_path, monkeypatch):
    def save(text, encoding):
        (tmp_path / "c.csv").write_bytes(f"{ENGLISH}x,x.jpg,A shirt in {text}\n".encode(encoding))

    def curated():
        dataset = load_settings(tmp_path / "w/params.yaml").datasets["c"]
        items = curate(tmp_path / "w/data/raw/c", dataset, Filter(enabled=False), Split()).items
        return dataset.encoding, items[-1].descriptions

    save("棉", "gb18030")
    poet("init", "w", "--catalog", "c.csv", "--encoding", "gb18030")
    assert curated() == ("gb18030", ["A shirt in 棉"])
    monkeypatch.chdir("w")
    save("雪紡", "big5")
    with pytest.raises(PoetError, match="not ascii text"):
        poet("update", "--encoding", "ascii")
    assert curated() == ("gb18030", ["A shirt in 棉"])
    poet("update", "--encoding", "big5")
    assert curated() == ("big5", ["A shirt in 雪紡"])
    save("真丝", "utf-8")
    poet("update")
    assert curated() == ("big5", ["A shirt in 真丝"])


@pytest.mark.parametrize(
    "content",
    [
        'id\tmedia\tdescription\n1\ta.jpg\t"Classic tee.\n2\tb.jpg\tInseam 30"\n3\tc.jpg\tTop.\n',
        'id,media,description\r\n1,a.jpg,"Tee.\r\n2,b.jpg,Top.\r\n3,c.jpg,Inseam 30"\r\n',
        'id,description,media\n1,"Tee.,a.jpg\n2,Inseam 30",b.jpg\n',
        'id;media;description\n1;a.jpg;"Tee.\n2;b.jpg;"Top."\n',
    ],
)
def test_stray_quotes_that_join_rows_are_named(content, tmp_path):
    with pytest.raises(PoetError, match="row 2 opens a quote that takes in the next row"):
        check(tmp_path, content)


def test_stray_quotes_are_named_without_a_media_column(tmp_path):
    with pytest.raises(PoetError, match="row 2 opens a quote"):
        check(tmp_path, 'id,description\nA1,"Tee.\nA2,Inseam 30"\n', "c.csv", "--media", tmp_path)


def test_a_description_may_have_lines_with_commas(tmp_path):
    content = 'id,description,media\n1,"Soft, warm\nRed, blue",a.jpg\n2,"Sizes\n30,32,34",b.jpg\n'
    assert descriptions(check(tmp_path, content)) == ["Soft, warm Red, blue", "Sizes 30,32,34"]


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
        ("<p>Soft&nbsp;tee &amp; cap.</p><ul><li>Crew neck</li><li>Slim</li></ul>", "Soft tee & cap. Crew neck Slim"),
        ('红<span style="color:red">色</span><B>连衣裙</B><img src="a.jpg"><!-- 旧 -->', "红色连衣裙"),
        ("<style>p {margin: 0}</style><script>go()</script>Tee<br/>Cap<o:p></o:p>", "Tee Cap"),
        ("&lt;p&gt;It&#39;s H&amp;amp;M&amp;nbsp;new&lt;/p&gt;", "It's H&M new"),
        ("<table><tr><td nowrap>Fit</td><td>slim</td></tr></table>", "Fit slim"),
    ],
)
def test_html_becomes_plain_text(written, plain, tmp_path):
    assert descriptions(check(tmp_path, as_csv([HEADER[:4], ["1", "a.jpg", "", written]]))) == [plain]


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


def test_own_column_names(tmp_path):
    assert check(tmp_path, as_csv([["code", *HEADER[1:]], *ROWS]), "c.csv", "--column", "id=Code")["kept"] == KEPT


def test_rows_that_repeat_an_id_are_its_references(tmp_path):
    found = check(tmp_path, "id,media,description\n1,a.mp4,red\n1,a.mp4,crimson\n1,.\\a.mp4,red\n")
    assert found["kept"] == [{"id": "1", "aspects": [], "descriptions": ["red", "crimson"]}]
    assert [row["row"] for row in found["dropped"]] == [4]


def test_unreadable_media_is_reported_unless_skipped(tmp_path):
    (tmp_path / "bad.mp4").write_bytes(b"not a video")
    (tmp_path / "c.csv").write_text("id,media,description\n1,bad.mp4,red\n2,gone.mp4,blue\n")
    reasons = [row["reason"] for row in json.loads(poet("check", "c.csv", "--json"))["dropped"]]
    assert reasons[0].startswith("bad.mp4: not a readable video") and reasons[1] == "gone.mp4: no such file"


def test_training_without_traffic_names_the_setting(tmp_path):
    (tmp_path / "catalog.csv").write_text("id,media,description\n1,a.mp4,red\n")
    with pytest.raises(PoetError, match=r"filter\.enabled"):
        curate(tmp_path, Dataset(), Filter(), Split())


def test_a_training_twin_of_a_test_file_is_dropped(tmp_path):
    for name in ("a.mp4", "copy.mp4"):
        (tmp_path / name).write_bytes(b"the same bytes")
    (tmp_path / "catalog.csv").write_text("id,media,description,split\n1,a.mp4,red,Train\n2,copy.mp4,red,test\n")
    curated = curate(tmp_path, Dataset(), Filter(enabled=False), Split())
    assert [item.id for item in curated.items] == ["2"]
    assert curated.dropped[0].reason == "same file as 2, which is in the test split"


def items_from(links):
    return [Item(str(i), [f"{file}.mp4"], [], ["x"], "", product, rows=[i]) for i, (file, product) in enumerate(links)]


@given(
    st.lists(st.tuples(st.integers(0, 30), st.sampled_from(["", "", "p", "q", "r", "s"])), min_size=10),
    st.integers(0, 10),
)
def test_no_product_or_file_spans_splits_and_growth_moves_no_row(links, earlier):
    kept, dropped = assign_splits(items_from(links), Split())
    assert len(kept) + len(dropped) == len(links)
    for key in (lambda item: item.media[0], lambda item: item.product_id or item.id):
        assert len({(key(item), item.split) for item in kept}) == len(set(map(key, kept)))
    before, _ = assign_splits(items_from(links[:earlier]), Split())
    assert before == kept[: len(before)]


def test_the_default_shares():
    kept, _ = assign_splits(items_from((i, "") for i in range(20_000)), Split())
    shares = [sum(item.split == split for item in kept) / len(kept) for split in ("train", "val", "test")]
    assert shares == pytest.approx([0.65, 0.05, 0.30], abs=0.01)


@given(st.integers(0, 10**10), st.sampled_from(["", ",", ".", " ", "'", "\u00a0"]))
def test_a_count_survives_any_grouping(count, separator):
    assert parse_count(f"{count:,}".replace(",", separator), "pv") == count
