"""`poet caption` on catalogues and folders."""

import csv
import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from openpyxl import Workbook, load_workbook
from pyarrow import parquet

from poet import Caption, Captioner, Doubt, PoetError
from poet.catalog.table import Table
from poet.inference import catalog_job
from poet.inference.catalog_io import RowResult, RowTask, open_journal, write_output
from poet.inference.job_summary import SUMMARY_VARIABLE, JobSummary
from poet.utils.files import read_json_lines
from tests.support import poet, run
from tests.workbooks import Page, Styled, save_workbook

HEADER = ["SKU", "视频", "属性", "caption", "价格"]
ROWS = [
    ["007", "v/00001.mp4", "材质:真丝|品牌:新", "=1+1", "-5"],
    ["1234567890123456789", r"D:\我的\v\00002.mp4", "材质:亚麻", "<b>old</b>", "9.90"],
    ["gone", "v/gone.mp4", "", "", ""],
    ["", "", "", "", "1"],
    ["007", '"v\\00003.mp4"', "", "", ""],
]


@pytest.fixture
def folder(tmp_path, small_shop, monkeypatch):
    (tmp_path / "v").mkdir()
    for number in range(1, 5):
        shutil.copy(small_shop / f"videos/{number:05}.mp4", tmp_path / "v")
    with (tmp_path / "c.csv").open("w", newline="", encoding="gb18030") as file:
        csv.writer(file, delimiter=";").writerows([["秋季"], HEADER, *ROWS[:2], [], *ROWS[2:]])
    monkeypatch.chdir(tmp_path)
    return tmp_path


def read(path):
    if path.suffix == ".jsonl":
        return list(read_json_lines(path))
    if path.suffix == ".parquet":
        return parquet.read_table(path).to_pylist()
    if path.suffix == ".csv":
        return list(csv.DictReader(path.open(encoding="utf-8-sig")))
    header, *rows = load_workbook(path).active.iter_rows()
    assert "f" not in {cell.data_type for row in rows for cell in row}
    return [{name.value: cell.value for name, cell in zip(header, row, strict=True)} for row in rows]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl", ".parquet"])
def test_every_row_comes_out_in_order_with_its_own_columns(suffix, folder, shop_model):
    assert "Wrote 3 captions" in poet("caption", "c.csv", "--out", f"out{suffix}", "--model", shop_model)
    first, second, gone, empty, last = rows = read(folder / f"out{suffix}")
    assert [row["SKU"] or "" for row in rows] == [row[0] for row in ROWS] and second["价格"] == "9.90"
    assert first["caption (input)"] == "'" * (suffix == ".csv") + "=1+1" and first["价格"] == "-5"
    captioner = Captioner.load(shop_model)
    assert [row["caption"] for row in (first, second)] == [
        captioner.caption(f"v/0000{i + 1}.mp4", ROWS[i][2]) for i in (0, 1)
    ]
    assert last["caption"] and "品牌:新" in first["unused_aspects"]
    assert (
        not gone["caption"] and gone["error"] == "row 6: gone.mp4: no such file" and "media is empty" in empty["error"]
    )
    assert sorted(path.name for path in folder.iterdir()) == ["c.csv", f"out{suffix}", "v"]


@pytest.mark.parametrize(("suffix", "written"), [(".csv", "a.jpg|b.jpg"), (".jsonl", ["a.jpg", "b.jpg"])])
def test_unread_media_has_a_column(suffix, written, tmp_path):
    outcomes = [RowResult([Caption("red", 1)], unread_media=["a.jpg", "b.jpg"]), RowResult([Caption("blue", 1)])]
    write_output(tmp_path / f"out{suffix}", Table.of(["id"], [["1"], ["2"]]), outcomes, 1, "")
    first, second = read(tmp_path / f"out{suffix}")
    assert first["unread_media"] == written and not second.get("unread_media")


@pytest.mark.parametrize("stored", ['[["red"], "", ["fit:slim"]]', '[["red"], "", ["fit:slim"], []]'])
def test_an_older_journal_still_resumes_and_its_captions_count_as_unchecked(stored, tmp_path):
    with closing(sqlite3.connect(tmp_path / "out.csv.progress")) as database, database:
        database.execute("CREATE TABLE job (name TEXT PRIMARY KEY, value TEXT)")
        database.execute("INSERT INTO job VALUES ('format', '1')")
        database.execute("CREATE TABLE outcomes (row INTEGER PRIMARY KEY, stamp, succeeded, outcome)")
        database.execute("INSERT INTO outcomes VALUES (2, 'stamp', 1, ?)", [stored])
    unchecked = Caption("red", 0, (Doubt("red", "not checked against the photo"),))
    with open_journal(tmp_path / "out.csv", {}) as journal:
        assert journal.has(RowTask(2, [], [], "stamp"))
        assert journal.result(2) == RowResult([unchecked], "", ["fit:slim"], [])


def test_every_sheet_is_captioned_and_a_stopped_job_tells_their_rows_apart(folder, shop_model, monkeypatch):
    women = Page([["id", "media", "aspects"], ["w", "v/00001.mp4", "材质:真丝"]], "女装")
    men = Page([["price", "属性", "视频", "编号"], [9, "材质:亚麻", "v/00002.mp4", "m"], [8, "#N/A", "x", "e"]], "男装")
    save_workbook(folder / "c.xlsx", women, men)
    real = catalog_job.caption_rows

    def stops_at_the_second_sheet(tasks, *rest):
        if tasks[0].media[0].name == "00002.mp4":
            raise PoetError("stopped")
        return real(tasks, *rest)

    with monkeypatch.context() as patch, pytest.raises(PoetError, match="stopped"):
        patch.setattr(catalog_job, "ROWS_PER_TASK", 1)
        patch.setattr(catalog_job, "caption_rows", stops_at_the_second_sheet)
        poet("caption", "c.xlsx", "--out", "out.xlsx", "--model", shop_model)
    poet("caption", "c.xlsx", "--out", "out.xlsx", "--model", shop_model)
    rows = read(folder / "out.xlsx")
    assert [(row["id"], row["price"], row["sheet"]) for row in rows] == [
        ("w", None, "女装"),
        ("m", 9, "男装"),
        ("e", 8, "男装"),
    ]
    captioner = Captioner.load(shop_model)
    expected = [captioner.caption("v/00001.mp4", "材质:真丝"), captioner.caption("v/00002.mp4", "材质:亚麻")]
    assert [row["caption"] for row in rows[:2]] == expected and expected[0] != expected[1]
    assert rows[2]["error"] == "row 3 of the sheet 男装: aspects is the spreadsheet error #N/A"


@pytest.mark.parametrize("suffix", [".xlsx", ".xls"])
def test_the_output_hides_and_formats_what_the_input_did(suffix, folder, shop_model):
    rows = [
        ["id", "cost", "media", "rate"],
        [Styled(7, "000"), 12, "v/00001.mp4", Styled(0.0504, "0%")],
        ["b", 13, "v/00002.mp4", None],
    ]
    save_workbook(folder / f"in{suffix}", Page(rows, hidden_columns="AB", hidden_rows=[3]))
    for out in ("out.xlsx", "out.csv", "out.jsonl"):
        poet("caption", f"in{suffix}", "--out", out, "--model", shop_model)
    sheet = load_workbook("out.xlsx").active
    assert [sheet.column_dimensions[letter].hidden for letter in "ABCDE"] == [True, True, False, False, False]
    assert [sheet.row_dimensions[number].hidden for number in (2, 3)] == [False, True]
    assert [cell.value for cell in sheet[2][:4]] == ["007", 12, "v/00001.mp4", 0.0504]
    assert sheet["D2"].number_format == "0%" and sheet["E3"].value
    for out, rate in (("out.csv", "5.04%"), ("out.jsonl", 0.0504)):
        first, _ = read(folder / out)
        assert (first["id"], first["rate"]) == ("007", rate) and "cost" not in first


@pytest.mark.parametrize("suffix", [".xlsx", ".jsonl"])
def test_a_row_past_a_limit_costs_only_itself(suffix, folder, shop_model):
    extras = [{"aspects": [f"k:{i}" for i in range(10_000)]}, {"description": "x" * 5_000_000}, {"x": "x" * 40_000}, {}]
    records = [{"id": i, "media": "v/00001.mp4"} | extra for i, extra in enumerate(extras)]
    (folder / "c.jsonl").write_text("\n".join(map(json.dumps, records)))
    poet("caption", "c.jsonl", "--out", f"out{suffix}", "--model", shop_model)
    many, long, wide, good = read(folder / f"out{suffix}")
    assert many["error"] == "row 1: there are 10,000 aspects; the limit is 1,000" and not many["caption"]
    assert long["error"] == "row 2: description has 5,000,000 characters; the limit is 5,000"
    assert good["caption"] and not good.get("error")
    if suffix == ".xlsx":
        assert wide["error"].startswith("row 3: x is cut to the 32,767 characters")
    else:
        assert wide["caption"] == good["caption"] and len(wide["x"]) == 40_000


def test_caption_takes_an_encoding(folder, shop_model):
    (folder / "b.csv").write_bytes("id,media\n棉,v/00001.mp4\n".encode("big5"))
    poet("caption", "b.csv", "--encoding", "big5", "--out", "out.csv", "--model", shop_model)
    assert [row["id"] for row in read(folder / "out.csv")] == ["棉"]


def test_neither_the_input_nor_an_earlier_output_is_replaced(folder, shop_model):
    before = (folder / "c.csv").read_bytes()
    with pytest.raises(PoetError, match="exists already"):
        poet("caption", "c.csv", "--out", "c.csv", "--model", shop_model)
    assert (folder / "c.csv").read_bytes() == before


def test_a_job_whose_rows_all_fail_names_the_cause_and_can_be_tried_again(folder, shop_model, monkeypatch):
    monkeypatch.setenv(SUMMARY_VARIABLE, "summary.json")
    (folder / "late.csv").write_text("id,media\na,late/00001.mp4\nb,late/00002.mp4\n")
    (folder / "out-failed-1.csv").write_text("the user's own")
    with pytest.raises(PoetError, match=r"every row failed.* 00001\.mp4: no such file\. out-failed-2\.csv has"):
        poet("caption", "late.csv", "--out", "out.csv", "--model", shop_model)
    assert JobSummary.load(folder / "summary.json").causes == [[2, "00001.mp4: no such file"]]
    assert all(row["error"] for row in read(folder / "out-failed-2.csv"))

    (folder / "v").rename(folder / "late")
    assert "Wrote 2 captions to out.csv" in poet("caption", "late.csv", "--out", "out.csv", "--model", shop_model)
    summary = JobSummary.load(folder / "summary.json")
    assert [sample[:2] for sample in summary.samples] == [
        [row["id"], row["caption"]] for row in read(folder / "out.csv")
    ]
    assert summary.model == str(shop_model)
    assert (folder / "out-failed-1.csv").read_text() == "the user's own"


def test_a_stopped_job_carries_on_but_only_with_the_same_input_and_model(folder, shop_model, monkeypatch):
    asked, real = [], catalog_job.caption_rows

    def stops_once(tasks, *rest):
        asked.extend(task.row for task in tasks)
        if len(asked) == 3:
            raise PoetError("stopped")
        return real(tasks, *rest)

    monkeypatch.setattr(catalog_job, "ROWS_PER_TASK", 1)
    monkeypatch.setattr(catalog_job, "caption_rows", stops_once)
    other = shutil.copytree(shop_model, folder / "other")
    (other / "codec.json").write_text((other / "codec.json").read_text().replace("面料", "布料"))
    (folder / "edited.csv").write_bytes((folder / "c.csv").read_bytes().replace(b"9.90", b"8.80"))
    attempts = [
        ("stopped", "c.csv", shop_model),
        ("another model", "c.csv", other),
        ("another catalogue", "edited.csv", shop_model),
        ("another choice of options", "c.csv", shop_model, "--ban=红色"),
    ]
    for message, catalog, model, *options in attempts:
        with pytest.raises(PoetError, match=message):
            poet("caption", catalog, "--out", "out.csv", "--model", model, *options)
    assert not (folder / "out.csv").exists()
    shutil.copy(folder / "v/00004.mp4", folder / "v/00002.mp4")
    poet("caption", "c.csv", "--out", "out.csv", "--model", shop_model)
    assert asked == [3, 4, 6, 4, 6, 8]  # the replaced clip again, and not the first
    poet("caption", "c.csv", "--out", "fresh.csv", "--model", shop_model)
    assert (folder / "out.csv").read_bytes() == (folder / "fresh.csv").read_bytes()


def test_a_catalogue_saved_during_the_job_mixes_up_nothing(folder, shop_model, monkeypatch):
    poet("caption", "c.csv", "--out", "calm.csv", "--model", shop_model)
    real = catalog_job.caption_rows
    monkeypatch.setattr(
        catalog_job, "caption_rows", lambda *work: (folder / "c.csv").write_text("id,media\n") and real(*work)
    )
    poet("caption", "c.csv", "--out", "out.csv", "--model", shop_model)
    assert read(folder / "out.csv") == read(folder / "calm.csv")


def test_a_folder_works_alone_or_matched_to_a_sheet(folder, shop_model, caplog):
    from_a_zip = shutil.copy(folder / "v/00001.mp4", folder / "v" / os.fsdecode("红裙.mp4".encode("gbk")))
    poet("caption", "v", "--out", "all.jsonl", "--model", shop_model)
    from_a_zip.unlink()
    assert [row["id"] for row in read(folder / "all.jsonl") if row["caption"]] == [
        "00001",
        "00002",
        "00003",
        "00004",
        "红裙",
    ]

    (folder / "v/00001.mp4").rename(folder / "v/Dress.A.MP4")
    (folder / "v/dress.a.jpg").touch()  # its cover
    book = Workbook()
    for row in (["货号", "商品属性"], ["dress.a", "材质:真丝"], ["00002", None], [3, None]):
        book.active.append(row)
    book.save("sheet.xlsx")
    poet("caption", "sheet.xlsx", "--media", "v", "--out", "out.xlsx", "--model", shop_model)
    first, second, third = read(folder / "out.xlsx")
    assert first["caption"] == Captioner.load(shop_model).caption("v/Dress.A.MP4", "材质:真丝")
    assert second["caption"] and "no clip is named 3" in third["error"]
    assert "2 clips match no row: 00003.mp4, 00004.mp4" in caplog.text


@pytest.mark.slow
def test_ray_writes_what_one_process_does(folder, small_shop, checked_model, monkeypatch):
    rows = "".join(f"{i},{small_shop}/videos/{i % 90:05}.mp4,材质:{'真丝' if i % 7 else '亚麻'}\n" for i in range(300))
    (folder / "long.csv").write_text(f"id,media,aspects\n{rows}")
    never_here = (
        "from poet.inference import catalog_job; del catalog_job.run_here; from poet.cli.app import main; main()"
    )
    run(folder, "python", "-c", never_here, "caption", "long.csv", "--out", "ray.csv", "--model", checked_model)

    monkeypatch.setattr("poet.cluster.captioning.ROWS_WORTH_A_CLUSTER", 1000)
    monkeypatch.setattr(catalog_job, "ROWS_PER_TASK", 7)
    poet("caption", "long.csv", "--out", "here.csv", "--model", checked_model)
    written = read(folder / "ray.csv")
    assert written == read(folder / "here.csv")
    assert len(written) == 300 and all(row["caption"] for row in written)
