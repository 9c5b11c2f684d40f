"""Every file format and encoding gives the same rows."""

import json

import pyarrow
import pytest
from openpyxl import Workbook
from pyarrow import parquet

from poet.catalog.curation import curate
from poet.errors import PoetError
from poet.settings import Filter, Split, load_settings
from tests.catalog.catalogs import HEADER, KEPT, ROWS, check, kept_descriptions
from tests.support import poet

ENGLISH = "id,media,description\n" + "".join(f"{i},{i}.jpg,The softest shirt that we have made.\n" for i in range(300))


def test_every_format_gives_the_same(tmp_path):
    typed = [[*row[:4], int(row[4]), float(row[5])] for row in ROWS]
    records = [dict(zip(HEADER, row, strict=True)) for row in typed]
    book = Workbook()
    sheet = book.create_sheet("second")
    for row in (["Title"], HEADER, *typed):
        sheet.append(row)
    book.save(tmp_path / "c.xlsx")
    parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "c.parquet")
    records[0]["aspects"] = {"颜色": "红色", "材质": ["纯棉"]}
    records[1]["id"] = int(records[1]["id"])
    (tmp_path / "c.jsonl").write_text("\n\n".join(map(json.dumps, records)))
    for name in ("c.xlsx", "c.parquet", "c.jsonl"):
        assert check(tmp_path, None, name)["kept"] == KEPT, name


@pytest.mark.parametrize(
    ("text", "encoding"), [("纯棉T恤，透气", "gb18030"), ("Robe d’été en crêpe", "cp1252"), ("crêpe", "utf-8")]
)
def test_a_single_row_is_enough_to_tell_the_encoding(text, encoding, tmp_path):
    content = f"id,media,description\n1,a.mp4,{text}\n".encode(encoding)
    assert kept_descriptions(check(tmp_path, content)) == [text]


def test_big5_is_detected(tmp_path):
    text = "深藍色的純棉襯衫，柔軟又透氣，上班或休閒時都很適合穿著。"
    assert kept_descriptions(check(tmp_path, f"id,media,description\n1,a.jpg,{text}\n".encode("big5"))) == [text]


def test_one_chinese_description_among_english_ones_is_detected(tmp_path):
    text = "红色雪纺连衣裙，轻盈飘逸。"
    assert kept_descriptions(check(tmp_path, f"{ENGLISH}x,x.jpg,{text}\n".encode("gb18030")))[-1] == text


@pytest.mark.parametrize("above", ["id,media,description\n", ENGLISH], ids=["alone", "among English"])
@pytest.mark.parametrize(
    ("text", "encoding"), [("棉", "gb18030"), ("女装", "gb18030"), ("雪紡", "big5"), ("Красное платье", "cp1251")]
)
def test_an_uncertain_encoding_must_be_named(text, encoding, above, tmp_path):
    content = f"{above}x,x.jpg,{text}\n".encode(encoding)
    with pytest.raises(PoetError, match="--encoding"):
        check(tmp_path, content)
    assert kept_descriptions(check(tmp_path, content, "c.csv", "--encoding", encoding))[-1] == text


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
