"""Counts as people write them, and traffic from exports of its own."""

from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from poet.catalog.curation import curate
from poet.catalog.traffic import parse_count
from poet.errors import PoetError
from poet.settings import Dataset, Filter, Split, Traffic
from tests.workbooks import Page, Styled, save_workbook

CATALOG = "id,media,description,pv,ctr\n" + "".join(f"{name},{name}.mp4,red,1,1%\n" for name in ("007", "b", "c", "d"))
DAILY = {
    "pv-2026-02-28.csv": "id,pv,clicks\nc,1000,500\n",
    "20260301.csv": "id,pv,clicks\n007,60,1\nb,10,9\nc,50,9\nzz,1,1\n",
    "dt=2026-03-02/part.csv": "编号;浏览量;点击率\n007;60;10%\nb;990;1%\nc;50;50%\n;1100;9%\n",
}


def curate_with(folder, exports, **window):
    """Curate CATALOG with these traffic exports, given as the text of each file."""
    (folder / "catalog.csv").write_text(CATALOG)
    for name, text in exports.items():
        (folder / "traffic" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "traffic" / name).write_text(text)
    return curate(folder, Dataset(traffic=Traffic(**window)), Filter(min_pv=100), Split())


def verdicts(curated):
    return {item.id: "kept" for item in curated.items} | {row.id: row.kind for row in curated.dropped}


def test_the_window_is_summed_before_the_rate_is_computed(tmp_path):
    curated = curate_with(tmp_path, DAILY, days=2)  # b's daily rates would average 45%
    assert verdicts(curated) == {"007": "kept", "b": "ctr", "c": "pv", "d": "unmatched"}
    assert curated.unmatched_traffic() == ["zz"]
    assert curated.traffic.summary().endswith("2 of the 2 days to 2026-03-02")


def test_the_window_can_be_longer_or_end_earlier(tmp_path):
    assert verdicts(curate_with(tmp_path, DAILY, days=3))["c"] == "kept"
    assert verdicts(curate_with(tmp_path, DAILY, until=date(2026, 3, 1)))["007"] == "pv"


def test_one_file_may_date_its_rows_or_have_no_dates(tmp_path):
    dated = (
        "日期,id,pv,clicks\n2026/3/1,007,60,6\n2026/3/2,007,60,6\n2026/1/1,b,900,90\n2026/3/2,c,-,\n合计,,1020,102\n"
    )
    assert [item.id for item in curate_with(tmp_path, {"all.csv": dated}).items] == ["007"]
    assert [item.id for item in curate_with(tmp_path, {"all.csv": "id,pv,clicks\nb,60,6\nb,60,6\n"}).items] == ["b"]


@pytest.mark.parametrize(
    ("exports", "message"),
    [
        (DAILY | {"20260301 (1).csv": DAILY["20260301.csv"]}, "repeats the id 007 on 2026-03-01"),
        (DAILY | {"month.csv": "date,id,pv,clicks\n2026-03-01,b,5,1\n"}, "repeats the id b on 2026-03-01"),
        (DAILY | {"latest.csv": "id,pv,clicks\nb,1,1\n"}, "latest.csv has no date"),
        ({"a.csv": "id,pv,clicks\nb,many,1\n"}, "a.csv, row 2: pv 'many'"),
        ({"a.csv": "date,id,pv,clicks\n03/02/2026,b,5,1\n"}, "is not YYYY-MM-DD"),
        ({"2026-03-01_2026-03-07.csv": "id,pv,clicks\nb,7,1\n"}, "has two dates"),
        ({"20260301.csv": "id,pv,ctr\nb,7,1.2\n", "20260302.csv": "id,pv,ctr\nb,7,0.9\n"}, "could be a percentage"),
        ({"a.csv": "id,pv\nb,5\n"}, "needs the columns"),
        ({}, "there is no traffic export"),
    ],
)
def test_what_would_miscount_is_refused(exports, message, tmp_path):
    with pytest.raises(PoetError, match=message):
        curate_with(tmp_path, exports)


def curate_with_workbook(folder, *pages, name="pv.xlsx"):
    (folder / "traffic").mkdir(exist_ok=True)
    save_workbook(folder / "traffic" / name, *pages)
    return curate_with(folder, {})


def test_an_export_is_read_with_its_number_formats(tmp_path):
    rows = [
        ["日期", "id", "pv", "点击率(%)"],
        [Styled(date(2026, 3, 1), "m-d"), Styled(7, "000"), Styled(1200, "#,##0"), Styled(0.08, "0%")],
        [date(2026, 3, 1), "b", 0, "#DIV/0!"],
    ]
    assert curate_with_workbook(tmp_path, Page(rows)).traffic.by_id == {"007": (1200, 96), "b": (0, 0)}


def test_each_sheet_is_an_export_and_may_be_named_for_its_day(tmp_path):
    first = Page([["id", "pv", "clicks"], ["b", 60, 6]], "2026-03-01")
    second = Page([["clicks", "pv", "id"], [4, 50, "b"]], "2026-03-02")
    assert curate_with_workbook(tmp_path, first, second).traffic.by_id == {"b": (110, 10)}


def test_a_summary_sheet_is_not_counted_on_top_of_its_details(tmp_path):
    rows = [["id", "pv", "clicks"], ["b", 60, 6]]
    with pytest.raises(PoetError, match="sheet 汇总 repeats the id b"):
        curate_with_workbook(tmp_path, Page(rows, "明细"), Page(rows, "汇总"))


def test_a_merged_id_has_all_its_rows_and_a_merged_count_counts_once(tmp_path):
    rows = [["id", "pv", "clicks"], ["b", 60, 6], [None, 50, 4], ["c", 200, 1], [None, None, 2]]
    curated = curate_with_workbook(tmp_path, Page(rows, merges=["A2:A3", "A4:A5", "B4:B5"]))
    assert curated.traffic.by_id == {"b": (110, 10), "c": (200, 3)}


def test_an_error_value_in_an_export_is_named(tmp_path):
    with pytest.raises(PoetError, match=r"pv\.xlsx, row 2: pv is the spreadsheet error #N/A"):
        curate_with_workbook(tmp_path, Page([["id", "pv", "clicks"], ["b", "#N/A", 6]]))


def test_an_export_whose_only_chinese_is_its_header_is_detected(tmp_path):
    (tmp_path / "traffic").mkdir()
    rows = "".join(f"{i},{i * 7},3.2%\n" for i in range(999))
    (tmp_path / "traffic/pv.csv").write_bytes(f"商品ID,浏览量,点击率\n{rows}".encode("gb18030"))
    assert len(curate_with(tmp_path, {}).traffic.by_id) == 999


@given(st.integers(0, 10**10), st.sampled_from(["", ",", ".", " ", "'", "\u00a0"]))
def test_a_count_survives_any_grouping(count, separator):
    assert parse_count(f"{count:,}".replace(",", separator), "pv") == count


@pytest.mark.parametrize(("item_ids", "codes"), [(["007", "b"], ["-", "X2"]), (["768239824008", "5"], ["007", "b"])])
def test_taobaos_report_is_read_as_saved_by_whichever_id_the_catalogue_has(item_ids, codes, tmp_path):
    header = ["统计日期", "商品ID", "商品名称", "货号", "商品访客数", "商品浏览量", "商品详情页跳出率"]
    rows = [
        ["2026-03-01", item_ids[0], "连衣裙", codes[0], "820", "1,150", "31.00%"],
        ["2026-03-01", item_ids[1], "衬衫", codes[1], "-", "-", "-"],
    ]
    (tmp_path / "traffic").mkdir()
    report = tmp_path / "traffic" / "【生意参谋平台】商品_全部_2026-03-01_2026-03-01.xls"
    save_workbook(report, Page([["数据说明：以下为所选日期的商品数据"], [], ["收藏网址"], [], [], header, *rows]))

    curated = curate_with(tmp_path, {})
    assert verdicts(curated) == {"007": "kept", "b": "pv", "c": "unmatched", "d": "unmatched"}
    assert curated.traffic.summary().startswith("page views, but no clicks, of 2 ids")
    with pytest.raises(PoetError, match="has clicks or a ctr and other exports have none"):
        curate_with(tmp_path, {"20260302.csv": "id,pv,clicks\nc,5,1\n"})
