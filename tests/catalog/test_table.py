"""Tables as people save them: headers, separators and quotes."""

import pytest

from poet.errors import PoetError
from tests.catalog.catalogs import HEADER, KEPT, ROWS, as_csv, check, kept_descriptions, with_column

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
    "protected ids": as_csv([HEADER, *with_column("id", [f'="{row[0]}"' for row in ROWS])]),
    "joined exports": as_csv([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "units and sums": as_csv([HEADER, ["", "", "", "", "次", "%"], *ROWS, ["合计", "", "", "", "820001", ""]]),
    "a code fence": f"```csv\n{as_csv([HEADER, *ROWS])}```\n",
    "a header in two languages": as_csv([["编号", "视频", "属性", "文案", "", ""], HEADER, *ROWS]),
    "percent signs": as_csv([HEADER, *with_column("ctr", ["5.2%", "5,01 %", "20％", "5%"])]),
    "bare percentages": as_csv([HEADER, *with_column("ctr", ["5.2", "5.01", "20", "5"])]),
    "percent in the header": as_csv([[*HEADER[:5], "CTR (%)"], *with_column("ctr", ["5.2", "5.01", "0.2", "0.9"])]),
    "grouped counts": as_csv([HEADER, *with_column("pv", ["12万", "100,001", "100.000", "500 000"])]),
    "control codes": as_csv([HEADER, *with_column("description", [f"\x1b[32m{row[3]}\x1b[0m\0" for row in ROWS])]),
    "clicks": as_csv([[*HEADER[:5], "clicks"], *with_column("ctr", [6240, 5001, 20000, 25000])]),
    "other aspect forms": as_csv(
        [HEADER, *with_column("aspects", ["颜色#红色*材质#纯棉", '{"颜色": "蓝色"}', "", ""])]
    ),
    "full-width separators": as_csv(
        [HEADER, *with_column("aspects", ["颜色：红色｜材质：纯棉", "颜色： 蓝色｜", "", ""])]
    ),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_saved_form_gives_the_clean_result(form, tmp_path):
    result = check(tmp_path, SAVED_AS[form])
    assert result["kept"] == KEPT
    assert [row["id"] for row in result["dropped"]] == ["at-pv", "at-ctr"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            as_csv([HEADER, *with_column("ctr", ["5.2", "0.06", "7", "8"])]),
            r"percentage \(5.2 in row 2\) or a fraction",
        ),
        (as_csv([HEADER, *with_column("ctr", ["0.8", "0.45", "0.2", "0.9"])]), "a percentage below 1"),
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


def test_own_column_names(tmp_path):
    assert check(tmp_path, as_csv([["code", *HEADER[1:]], *ROWS]), "c.csv", "--column", "id=Code")["kept"] == KEPT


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
    assert kept_descriptions(check(tmp_path, content)) == ["Soft, warm\nRed, blue", "Sizes\n30,32,34"]


def test_a_first_bullet_is_read_back_without_its_guard_against_formulas(tmp_path):
    content = "id,aspects,description\n1,a:b,\"'- Soft\n- Warm\"\n2,a:b,'Tis warm\n"
    assert kept_descriptions(check(tmp_path, content)) == ["- Soft\n- Warm", "'Tis warm"]
