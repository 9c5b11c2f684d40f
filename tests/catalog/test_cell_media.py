"""A workbook's hyperlinks and pictures are its rows' media."""

import io
import struct
import zipfile
from pathlib import Path

import openpyxl
import pytest
import xlwt
from openpyxl.drawing.image import Image
from openpyxl.drawing.spreadsheet_drawing import AnchorMarker, OneCellAnchor, TwoCellAnchor
from openpyxl.drawing.xdr import XDRPositiveSize2D
from openpyxl.utils.units import pixels_to_EMU

from poet.catalog.local_media import with_local_media
from poet.catalog.source import open_source
from poet.errors import PoetError
from poet.settings import Dataset
from tests.media_server import photo
from tests.support import poet
from tests.workspace.catalogs import curated

R = 'xmlns:r="http://schemas.openxmlformats.org/officeDocument/2006/relationships"'
SHEET = "xl/worksheets/sheet1.xml"
ROW_PIXELS = 80


def new_sheet(header=("货号", "图片", "属性"), products=4):
    sheet = openpyxl.Workbook().active
    sheet.append(header)
    for number in range(2, products + 2):
        sheet.append([f"P{number}", None, "材质:真丝", f"第{number}款连衣裙。"][: len(header)])
        sheet.row_dimensions[number].height = ROW_PIXELS * 0.75
    return sheet


def add_photo(sheet, shade, anchor):
    sheet.add_image(Image(io.BytesIO(photo(shade))), anchor)


def save(sheet, name="shop.xlsx", parts=None, edits=()):
    """Save the workbook with further parts, and with each (part, old, new) replaced in its XML."""
    content = io.BytesIO()
    sheet.parent.save(content)
    with zipfile.ZipFile(content) as saved:
        files = {part: saved.read(part) for part in saved.namelist()} | (parts or {})
    for part, old, new in edits:
        assert old.encode() in files[part]
        files[part] = files[part].replace(old.encode(), new.encode())
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for part, data in files.items():
            archive.writestr(part, data)
    return Path(name).absolute()


def relationships(**targets):
    entries = "".join(f'<Relationship Id="{key}" Type="x/image" Target="{to}"/>' for key, to in targets.items())
    return f"<Relationships>{entries}</Relationships>"


def names(file):
    with open_source(file, Dataset()) as source:
        return source.media_by_id()


def shades(file):
    """Return which photos each product has."""
    shade_of = {photo(shade): shade for shade in range(10)}
    with open_source(file, Dataset()) as source:
        finder = with_local_media(source).find_media
        return {row["id"]: [shade_of[Path(f).read_bytes()] for f in finder(row)] for _, row in source.table.rows}


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("https://shop.test/a%20b?id=7", "https://shop.test/a%20b?id=7"),
        (r"photos\红%20a.jpg", "photos/红 a.jpg"),
        (r"file:///D:\shop\a.jpg", "D:/shop/a.jpg"),
        ("file:///shop/a.jpg", "/shop/a.jpg"),
        (r"file:///\\nas\shop\a.jpg", "//nas/shop/a.jpg"),
    ],
)
def test_a_hyperlink_gives_its_target_in_a_media_column_and_its_text_in_any_other(target, name):
    sheet = new_sheet(("货号", "图片", "属性", "图片2"), products=1)
    for cell, text, to in (("A2", "P2", "https://shop.test/page"), ("B2", "查看", target), ("D2", "photo", "b.jpg")):
        sheet[cell] = text
        sheet[cell].hyperlink = to
    assert names(save(sheet)) == {"P2": [name, "b.jpg"]}


def test_a_link_formula_is_worked_out_also_where_it_was_filled_down():
    sheet = new_sheet(products=5)
    sheet["E1"] = "https://shop.test/"
    sheet["B2"] = '=HYPERLINK("photos/a, ""b"".jpg","查看")'
    sheet["B3"] = "=FIRST"
    sheet["B4"] = "=FILLED"
    sheet["B5"] = '=_xlfn.IMAGE("https://shop.test/5.jpg","a dress")'
    sheet["B6"] = '=HYPERLINK("a"&LOWER(A6),"查看")'
    first = '<f t="shared" ref="B3:B4" si="0">HYPERLINK($E$1&amp;A3&amp;".jpg","查看")</f>'
    edits = [(SHEET, "<f>FIRST</f>", first), (SHEET, "<f>FILLED</f>", '<f t="shared" si="0"/>')]
    found = names(save(sheet, edits=edits))
    assert found.pop("P6")[0].startswith("=HYPERLINK(")  # and is reported as a formula that was never computed
    assert found == {
        "P2": ['photos/a, "b".jpg'],
        "P3": ["https://shop.test/P3.jpg"],
        "P4": ["https://shop.test/P4.jpg"],
        "P5": ["https://shop.test/5.jpg"],
    }


def test_an_xls_hyperlink_gives_its_target(monkeypatch):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Sheet")
    for row, cells in enumerate([("id", "图片"), ("P2", "查看")]):
        for column, cell in enumerate(cells):
            sheet.write(row, column, cell)
    # xlwt writes no HLINK record, so one for B2 goes in before the sheet's last record.
    url = "https://shop.test/a.jpg\0".encode("utf-16le")
    guid = bytes.fromhex("c9ea79f9bace118c8200aa004ba90b")
    link = struct.pack("<4H16sII16sI", 1, 1, 1, 1, b"\xd0" + guid, 2, 3, b"\xe0" + guid, len(url)) + url
    records = sheet.get_biff_data()
    with_link = records[:-4] + struct.pack("<HH", 0x1B8, len(link)) + link + records[-4:]
    monkeypatch.setattr(sheet, "get_biff_data", lambda: with_link)
    book.save("shop.xls")
    assert names(Path("shop.xls")) == {"P2": ["https://shop.test/a.jpg"]}


@pytest.mark.parametrize("header", ["图片", "款式", None])
def test_a_floating_picture_belongs_to_the_row_that_it_lies_on(header):
    def corner(row, down, right=0):
        return AnchorMarker(col=1, colOff=pixels_to_EMU(right), row=row - 1, rowOff=pixels_to_EMU(down))

    sheet = new_sheet(("货号", header, "属性"), products=5)
    add_photo(sheet, 0, "B1")  # a logo
    add_photo(sheet, 2, TwoCellAnchor(_from=corner(2, 0, right=30), to=corner(2, 70, right=60)))
    add_photo(sheet, 1, "B2")
    add_photo(sheet, 3, TwoCellAnchor(_from=corner(2, ROW_PIXELS - 4), to=corner(3, 70, right=30)))
    add_photo(sheet, 4, OneCellAnchor(corner(4, 2), XDRPositiveSize2D(pixels_to_EMU(30), pixels_to_EMU(300))))
    add_photo(sheet, 5, "C5")  # over its aspects
    add_photo(sheet, 6, "B20")
    assert shades(save(sheet)) == {"P2": [1, 2], "P3": [3], "P4": [4], "P5": [5], "P6": []}


def test_a_picture_in_a_merged_cell_belongs_to_all_its_rows():
    sheet = new_sheet(products=3)
    sheet.merge_cells("B2:B3")
    add_photo(sheet, 1, "B3")
    assert shades(save(sheet)) == {"P2": [1], "P3": [1], "P4": []}


def test_excels_pictures_in_cells_are_followed_through_every_index():
    sheet = new_sheet(products=2)
    sheet["B2"] = sheet["B3"] = "#VALUE!"
    blocks = "".join(f'<bk><extLst><ext><rvb i="{i}"/></ext></extLst></bk>' for i in (2, 1))
    key = '<k n="_rvRel:LocalImageIdentifier"/>'
    parts = {
        "xl/metadata.xml": '<metadata><metadataTypes><metadataType name="XLDAPR"/><metadataType name="XLRICHVALUE"/>'
        f'</metadataTypes><futureMetadata name="XLRICHVALUE">{blocks}</futureMetadata><valueMetadata>'
        '<bk><rc t="2" v="1"/></bk><bk><rc t="2" v="0"/></bk></valueMetadata></metadata>',
        "xl/rich/kinds.xml": f'<rvStructures><s><k n="Price"/></s><s><k n="CalcOrigin"/>{key}</s></rvStructures>',
        "xl/rich/values.xml": '<rvData><rv s="0"><v>9</v></rv><rv s="1"><v>5</v><v>1</v></rv>'
        '<rv s="1"><v>5</v><v>0</v></rv></rvData>',
        "xl/rich/files.xml": f'<richValueRels {R}><rel r:id="b"/><rel r:id="a"/></richValueRels>',
        "xl/rich/_rels/files.xml.rels": relationships(a="../media/1.png", b="../media/2.png"),
        "xl/media/1.png": photo(1),
        "xl/media/2.png": photo(2),
    }
    kinds = {
        "sheetMetadata": "metadata.xml",
        "rdRichValueStructure": "rich/kinds.xml",
        "rdRichValue": "rich/values.xml",
        "richValueRel": "rich/files.xml",
    }
    added = "".join(f'<Relationship Id="{kind}" Type="x/{kind}" Target="{to}"/>' for kind, to in kinds.items())
    edits = [
        ("xl/_rels/workbook.xml.rels", "</Relationships>", f"{added}</Relationships>"),
        (SHEET, '<c r="B2"', '<c vm="1" r="B2"'),
        (SHEET, '<c r="B3"', '<c vm="2" r="B3"'),
    ]
    assert shades(save(sheet, parts=parts, edits=edits)) == {"P2": [1], "P3": [2]}


def test_wps_pictures_in_cells_are_found_by_their_names_also_under_no_header():
    sheet = new_sheet(("货号", None, "属性"), products=2)
    sheet["B2"] = '=_xlfn.DISPIMG("ID_2",1)'
    sheet["B3"] = '=DISPIMG("ID_1",1)'
    pictures = "".join(
        f'<cellImage><pic><nvPicPr><cNvPr name="ID_{n}"/></nvPicPr><blipFill><blip r:embed="r{n}"/></blipFill></pic>'
        "</cellImage>"
        for n in (1, 2)
    )
    parts = {
        "xl/cellimages.xml": f"<cellImages {R}>{pictures}</cellImages>",
        "xl/_rels/cellimages.xml.rels": relationships(r1="media/1.png", r2="media/2.png"),
        "xl/media/1.png": photo(1),
        "xl/media/2.png": photo(2),
    }
    assert shades(save(sheet, parts=parts)) == {"P2": [2], "P3": [1]}


def test_a_zip_bomb_is_refused_by_what_it_declares():
    file = save(new_sheet(), parts={"xl/media/bomb.png": b"x"})
    with zipfile.ZipFile(file, "a") as archive:
        archive.getinfo("xl/media/bomb.png").file_size = 2 * 10**9
        archive.comment = b"so that the directory is written again"
    with pytest.raises(PoetError, match="unpacks to 2,000 MB"):
        names(file)


def test_a_workspace_keeps_the_pictures_and_notices_one_that_is_replaced(tmp_path, monkeypatch):
    def export(first_shade):
        sheet = new_sheet(("货号", "图片", "属性", "文案"), products=30)
        for number in range(2, 32):
            add_photo(sheet, first_shade if number == 2 else number, f"B{number}")
        return save(sheet, tmp_path / "shop.xlsx")

    def first_two():
        items = curated(tmp_path / "w")
        return [(tmp_path / "w/data/raw/shop" / items[name].media[0]).read_bytes() for name in ("P2", "P3")]

    poet("init", "w", "--catalog", export(2))
    assert first_two() == [photo(2), photo(3)]
    monkeypatch.chdir(tmp_path / "w")
    assert "0 rows added, 1 changed" in poet("update", export(100))
    assert first_two() == [photo(100), photo(3)]


def test_a_captioned_workbook_keeps_its_media_and_its_thumbnails_are_none(shop_model):
    sheet = new_sheet(products=2)
    add_photo(sheet, 1, "B2")
    Path("a.png").write_bytes(photo(2))
    sheet["B3"] = "查看"
    sheet["B3"].hyperlink = "a.png"
    poet("caption", save(sheet), "--out", "out.xlsx", "--model", shop_model)
    assert len(openpyxl.load_workbook("out.xlsx").active._images) == 2
    with open_source(Path("out.xlsx"), Dataset()) as source:
        finder = with_local_media(source).find_media
        found = [[Path(file).read_bytes() for file in finder(row)] for _, row in source.table.rows]
    assert found == [[photo(1)], [photo(2)]]
