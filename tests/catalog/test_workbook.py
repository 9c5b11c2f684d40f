"""Workbooks are read as their users see them."""

import json
import tracemalloc
from datetime import date
from zipfile import ZipFile

import pytest
from openpyxl import load_workbook

from poet.catalog.table import read_table
from poet.errors import PoetError
from poet.evaluation.ratings import _read_sheet
from tests.support import poet
from tests.workbooks import Page, Styled, save_workbook

HEADER = ["id", "media", "aspects", "description"]
# A value, its number format, and the id that it is read as.
SHOWN = [
    (7, "000", "007"),
    (90.75, "0.000", "90.750"),
    (1234, "00", "1234"),
    (1234567, "#,##0", "1,234,567"),
    (12345, "000-0000", "001-2345"),
    (42, '"No."0000', "No.0042"),
    (43, r"\A000_);[Red]\(0\)", "A043"),
    (9.5, "[$¥-804]#,##0.00", "¥9.50"),
    (0.08, "0.0%", "8.0%"),
    (-3, "000", "-003"),
    (0, "00", "00"),
    (date(2026, 3, 15), "m-d", "3-15"),
    (date(2026, 3, 5), "yyyymmdd", "20260305"),
    (date(2026, 3, 5), 'yyyy"年"m"月"d"日";@', "2026年3月5日"),
    (date(2026, 3, 6), "yyyy-mm-dd hh:mm", "2026-03-06"),
    # A spreadsheet would show these rounded.
    (90.7512, "0.0", "90.7512"),
    (123456789012345, "General", "123456789012345"),
    (123456789012346, "0.00E+00", "123456789012346"),
    (1234568, "#,##0,", "1234568"),
]


@pytest.fixture(params=[".xlsx", ".xls"])
def book(request, tmp_path):
    return tmp_path / f"c{request.param}"


def check(path, *pages, options=()):
    """Return the JSON of `poet check` on a workbook, which is first saved from the pages if there are any."""
    if pages:
        save_workbook(path, *pages)
    return json.loads(poet("check", path, "--json", "--skip-media", *options))


def ids(rows):
    return [row["id"] for row in rows]


def product(name, aspects="材质:棉"):
    return [name, f"{name}.jpg", aspects, "文案。"]


def test_an_id_is_what_its_format_shows_but_never_rounded(book):
    rows = [[Styled(value, code), f"{i}.jpg", None, "Tee."] for i, (value, code, _) in enumerate(SHOWN)]
    result = check(book, Page([HEADER, *rows, [Styled(1234567890123456789, "0"), "x.jpg", None, "Tee."]]))
    assert ids(result["kept"]) == [shown for *_, shown in SHOWN]
    assert "rounded the id" in result["dropped"][0]["reason"]


@pytest.mark.parametrize("header", ["ctr", "点击率(%)"])
def test_a_percentage_counts_by_its_value(header, book):
    figures = {
        "8%": (200_000, Styled(0.08, "0%")),
        "shown as 5%": (200_000, Styled(0.0504, "0%")),
        "with a literal sign": (200_000, Styled(5.2, '0.0"%"')),
        "shown as 10.0万": (Styled(100_001, r'0\.0,"万"'), Styled(0.08, "0%")),
        "exactly 5%": (200_000, Styled(0.05, "0.00%")),
        "half a percent": (200_000, Styled(0.005, "0%")),
    }
    rows = [[*product(name), *cells] for name, cells in figures.items()]
    result = check(book, Page([[*HEADER, "pv", header], *rows]))
    assert ids(result["kept"]) == list(figures)[:4]
    assert [row["reason"] for row in result["dropped"]] == ["ctr 5% is not above 5%", "ctr 0.5% is not above 5%"]


def test_rounding_for_display_moves_no_fraction_across_the_threshold(book):
    rows = [[*product("a"), 200_000, Styled(0.0504, "0.00")], [*product("b"), 200_000, Styled(0.05, "0.0")]]
    assert ids(check(book, Page([[*HEADER, "pv", "ctr"], *rows]))["kept"]) == ["a"]


def test_a_merged_cell_belongs_to_each_of_its_rows_but_a_banner_is_no_product(book):
    rows = [HEADER, product("a", "材质:雪纺"), product("b", None), ["男装"], product("c", None)]
    result = check(book, Page(rows, merges=["C2:C3", "A4:D4"]))
    assert [item["aspects"] for item in result["kept"]] == [["材质:雪纺"], ["材质:雪纺"], []]
    assert ids(result["dropped"]) == ["男装"]


def test_a_header_may_be_merged_over_two_rows(book):
    rows = [[*HEADER, "流量"], [None] * 4 + ["pv", "ctr"], [*product("a"), 200_000, 0.08], [*product("b"), 5, 0.08]]
    result = check(book, Page(rows, merges=["A1:A2", "B1:B2", "C1:C2", "D1:D2", "E1:F1"]))
    assert (ids(result["kept"]), ids(result["dropped"])) == (["a"], ["b"])


def test_every_visible_sheet_is_read_and_named_in_messages(book):
    old = Page([HEADER, product("old")], "旧版", hidden=True)
    women = Page([HEADER, product("w1"), ["w2"]], "女装", hidden_rows=[2], hidden_columns="C")
    men = Page(
        [["秋季"], ["文案", "价格", "视频", "编号"], [None, 5, "m2.jpg", "m2"], ["好。", 9, "m.jpg", "m1"]], "男装"
    )
    result = check(book, old, women, Page([["Notes"]], "说明"), men)
    assert result["kept"] == [
        {"id": "w1", "media": ["w1.jpg"], "aspects": ["材质:棉"], "descriptions": ["文案。"]},
        {"id": "m1", "media": ["m.jpg"], "aspects": [], "descriptions": ["好。"]},
    ]
    assert [(row["sheet"], row["row"]) for row in result["dropped"]] == [("女装", 3), ("男装", 3)]
    assert "row 3 of the sheet 男装, id 'm2'" in poet("check", book, "--skip-media")
    with pytest.raises(PoetError, match="in a visible sheet"):
        check(book, old, Page([["Notes"]], "说明"))


def test_each_sheet_says_whether_its_ctr_is_a_percentage(book):
    fractions = Page([[*HEADER, "pv", "ctr"], [*product("a"), 200_000, 0.08]], "A")
    percentages = Page([[*HEADER, "pv", "ctr %"], [*product("b"), 200_000, 0.08], [*product("c"), 200_000, 8]], "B")
    assert ids(check(book, fractions, percentages)["kept"]) == ["a", "c"]


def test_a_sheet_of_stock_is_no_catalogue(book, tmp_path):
    (tmp_path / "a.jpg").touch()
    stock = Page([["货号", "库存"], ["a", 3]], "库存")
    products = Page([["货号", "文案"], ["a", "好。"]], "商品")
    result = check(book, stock, products, options=["--media", tmp_path])
    assert [item["descriptions"] for item in result["kept"]] == [["好。"]]
    assert not result["dropped"]


def test_an_error_value_is_named_where_it_matters(book):
    result = check(book, Page([[*HEADER, "price"], product("a", "#N/A"), [*product("b"), "#N/A"]]))
    assert ids(result["kept"]) == ["b"]
    assert result["dropped"] == [{"id": "a", "row": 2, "reason": "aspects is the spreadsheet error #N/A"}]


def with_aspect_cell(path, xml):
    """Save a workbook of one product, whose aspects are this cell as another program would write it."""
    with ZipFile(save_workbook(path.with_name("plain.xlsx"), Page([HEADER, product("a", 1)]))) as plain:
        parts = {name: plain.read(name).decode() for name in plain.namelist()}
    with ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text.replace('<c r="C2" t="n"><v>1</v></c>', xml).replace(" />", "/>"))
    return path


@pytest.mark.parametrize("xml", ["<c><f>A1</f><v/></c>", '<c t="str"><f>A1</f></c>', "<c><f>A1</f><v>0</v></c>"])
def test_an_uncomputed_formula_is_named(xml, tmp_path):
    (row,) = check(with_aspect_cell(tmp_path / "c.xlsx", xml))["dropped"]
    assert row["row"] == 2
    assert row["reason"].startswith("aspects is a formula that was never computed")


@pytest.mark.parametrize(
    ("xml", "aspects"),
    [
        ('<c t="str"><f>A1</f><v>fit:slim</v></c>', ["fit:slim"]),
        ('<c t="str"><f>""</f><v></v></c>', []),
        ('<c t="inlineStr"><is><r><t>fit:</t></r><r><t>slim</t></r><rPh><t>x</t></rPh></is></c>', ["fit:slim"]),
        ('<c t="inlineStr"><is><t>a:b_x000D_c:d</t></is></c>', ["a:b", "c:d"]),
    ],
)
def test_computed_formulas_and_rich_text_give_their_text(xml, aspects, tmp_path):
    assert check(with_aspect_cell(tmp_path / "c.xlsx", xml))["kept"][0]["aspects"] == aspects


def test_a_stray_cell_costs_no_memory_and_no_columns(tmp_path):
    path = save_workbook(tmp_path / "c.xlsx", Page([HEADER, product("a")], "A"))
    clean = check(path)
    workbook = load_workbook(path)
    workbook["A"]["Z200000"] = "x"
    workbook.save(path)
    tracemalloc.start()
    try:
        table = read_table(path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 5_000_000
    assert len(table.header) == 5
    assert check(path) == clean


def test_a_workbook_with_the_other_suffix_is_read_and_a_cut_one_is_refused(book):
    content = save_workbook(book, Page([HEADER, product("a")])).read_bytes()
    other = book.with_suffix(".xls" if book.suffix == ".xlsx" else ".xlsx")
    other.write_bytes(content)
    assert ids(check(other)["kept"]) == ["a"]
    book.write_bytes(content[: len(content) // 4])
    with pytest.raises(PoetError, match="not a readable workbook"):
        check(book)


def test_a_rating_counts_by_its_value_on_every_sheet(book):
    header = ["code", "fluency", "diversity", "overall"]
    first = Page([header, ["s-1", Styled(4, "0.00")]], "A")
    save_workbook(book, first, Page([header, ["s-2", 5]], "B"))
    assert _read_sheet(book) == {("s-1", "fluency"): 4, ("s-2", "fluency"): 5}
    save_workbook(book, first, Page([header, ["s-2", "#N/A"]], "B"))
    with pytest.raises(PoetError, match="row 2 of the sheet B: fluency is '#N/A'"):
        _read_sheet(book)
