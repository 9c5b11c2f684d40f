"""`poet caption --for-import`: from a platform's export to the file that it imports."""

import shutil

import pytest
from openpyxl import load_workbook

from poet.catalog.platforms.base import as_html
from poet.errors import PoetError
from tests.catalog.exports import BODY, changes, records, table
from tests.review.support import reviewing
from tests.support import poet

PRODUCTS = {"described": BODY, "sure": "", "doubted": "", "corrected": "", "refused": ""}
EXPORT = table(
    *(
        {
            "Handle": handle,
            "Title": "连衣裙",
            "Body (HTML)": body,
            "Option1 Name": "材质",
            "Option1 Value": "真丝",
            "Image Src": f"0000{number}.mp4",
        }
        for number, (handle, body) in enumerate(PRODUCTS.items(), 1)
    )
)


@pytest.fixture
def caption(tmp_path, small_shop, shop_model, monkeypatch):
    for number in range(1, 6):
        shutil.copy(small_shop / f"videos/0000{number}.mp4", tmp_path)
    (tmp_path / "export.csv").write_text(EXPORT)
    monkeypatch.chdir(tmp_path)
    return lambda *options: poet("caption", "export.csv", "--for-import", "--model", shop_model, *options)


def edit_sheet(path, **rows):
    """Set some cells of each id's row, and return every id's caption."""
    book = load_workbook(path)
    header, *body = book.active.iter_rows()
    cells = {row[0].value: {name.value: cell for name, cell in zip(header, row, strict=True)} for row in body}
    for product, values in rows.items():
        for name, value in values.items():
            cells[product][name].value = value
    book.save(path)
    return {product: row["caption"].value for product, row in cells.items()}


def test_flagged_captions_stay_out_until_they_are_accepted(caption, tmp_path):
    said = caption("--out", "first.csv")  # a model without a detector doubts every caption
    assert "Wrote the texts of 0 of 4 products" in said and "Held back for review: 4." in said
    assert records((tmp_path / "first.csv").read_text()) == []

    captions = edit_sheet(
        tmp_path / "first-review.xlsx",
        sure={"needs_review": False},
        corrected={"caption": "红色 <b> 蓝色。\n- 真丝", "reviewed": "是"},
        refused={"needs_review": False, "reviewed": "no"},
    )
    assert list(captions) == ["sure", "doubted", "corrected", "refused"]
    said = caption("--out", "second.csv", "--accepted", "first-review.xlsx")
    assert "Wrote the texts of 2 of 4 products" in said and "Held back for review: 2." in said
    assert changes(EXPORT, (tmp_path / "second.csv").read_text()) == [
        (1, "Body (HTML)", as_html(captions["sure"])),
        (3, "Body (HTML)", "<p>红色 &lt;b&gt; 蓝色。</p><ul><li>真丝</li></ul>"),
    ]


def test_a_description_is_replaced_only_with_overwrite(caption, tmp_path):
    caption("--out", "all.csv", "--overwrite")
    edit_sheet(tmp_path / "all-review.xlsx", described={"caption": "新的。", "reviewed": "yes"})
    caption("--out", "kept.csv", "--accepted", "all-review.xlsx")
    assert records((tmp_path / "kept.csv").read_text()) == []
    caption("--out", "new.csv", "--accepted", "all-review.xlsx", "--overwrite")
    assert changes(EXPORT, (tmp_path / "new.csv").read_text()) == [(0, "Body (HTML)", "<p>新的。</p>")]


def test_an_import_whose_rows_all_fail_can_be_tried_again(caption, tmp_path):
    (tmp_path / "export.csv").write_text(EXPORT.replace(".mp4", "-gone.mp4"))
    with pytest.raises(PoetError, match=r"every row failed.*first-review-failed-1\.xlsx"):
        caption("--out", "first.csv")
    (tmp_path / "export.csv").write_text(EXPORT)
    assert "Held back for review: 4." in caption("--out", "first.csv")


def test_the_decisions_of_poet_review_count_before_the_flags(caption, shop_model, bare):
    with reviewing(bare / "export.csv", shop_model) as reviewer:
        reviewer.decide("described", text="不要覆盖。")
        reviewer.decide("corrected", text="已审核。")
        reviewer.decide("refused", "reject")
    (bare / "sheet.csv").write_text("id,caption,needs_review\nrefused,红色。,false\ncorrected,蓝色。,false\n")
    caption("--out", "sheet-import.csv", "--accepted", "sheet.csv")
    assert changes(EXPORT, (bare / "sheet-import.csv").read_text()) == [(3, "Body (HTML)", "<p>已审核。</p>")]

    assert "Wrote the texts of 1 of 4 products" in caption("--out", "new.csv")
    assert list(edit_sheet(bare / "new-review.xlsx")) == ["sure", "doubted", "refused"]


def test_a_model_of_titles_sets_titles(caption, tmp_path):
    (tmp_path / "sheet.csv").write_text("id,caption,needs_review\nsure,红色连衣裙,false\n")
    caption("--out", "t.csv", "--accepted", "sheet.csv", "--overwrite", "--column", "description=title")
    assert changes(EXPORT, (tmp_path / "t.csv").read_text()) == [(1, "Title", "红色连衣裙")]


def test_mistakes_are_named_before_anything_is_captioned(caption, tmp_path):
    (tmp_path / "old-review.xlsx").write_text("a reviewer's work")
    (tmp_path / "plain.csv").write_text("id,media\n1,00001.mp4\n")
    for options, message in [
        (["--out", "export.csv"], "exists already"),
        (["--out", "old.csv"], "use its captions with --accepted"),
        (["--out", "import.xlsx"], r"Shopify imports a \.csv file"),
        (["--out", "new.csv", "--accepted", "plain.csv"], "not a sheet of captions"),
    ]:
        with pytest.raises(PoetError, match=message):
            caption(*options)
    with pytest.raises(PoetError, match="takes an export as its platform wrote it"):
        poet("caption", "plain.csv", "--for-import", "--out", "new.csv")
    with pytest.raises(PoetError, match="go with --for-import"):
        poet("caption", "export.csv", "--overwrite", "--out", "new.csv")
    assert sorted(path.name for path in tmp_path.glob("*.[cx]*")) == ["export.csv", "old-review.xlsx", "plain.csv"]
