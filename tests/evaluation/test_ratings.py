import pytest
from openpyxl import load_workbook

from poet.catalog.items import Item
from poet.errors import PoetError
from poet.evaluation.ratings import current_ratings, export_sheet, import_sheets
from poet.evaluation.records import Cell
from poet.utils.files import write_json_lines

ITEMS = [Item(name, [f"{name}.mp4"], [], ["a dress"]) for name in ("a", "b", "c")]
FLUENCY = {"good": 5, "bad": 2}  # by model; each model writes its own name as every caption


@pytest.fixture
def caption_files(tmp_path):
    files = {model: tmp_path / f"{model}.jsonl" for model in FLUENCY}
    for model, file in files.items():
        write_json_lines(file, ({"id": item.id, "caption": model} for item in ITEMS[:2]))
    return files


def export_and_rate(folder, caption_files, name="sheet.xlsx"):
    sheet = folder / name
    assert export_sheet(folder, "shop", ITEMS, caption_files, sample_size=10, out=sheet) == 4
    workbook = load_workbook(sheet)
    for _code, _media, _aspects, caption, fluency, *_ in workbook.active.iter_rows(min_row=3):
        fluency.value = FLUENCY[caption.value]
    workbook.save(sheet)
    return sheet


def test_each_grade_goes_to_the_model_that_wrote_the_row(tmp_path, caption_files):
    ratings = import_sheets(tmp_path, [export_and_rate(tmp_path, caption_files)])
    assert ratings.means == {"good": {"fluency": 5}, "bad": {"fluency": 2}}


def test_ratings_lapse_when_a_model_writes_other_captions(tmp_path, caption_files):
    ratings = import_sheets(tmp_path, [export_and_rate(tmp_path, caption_files)])
    files_by_cell = {Cell("shop", model, 0): file for model, file in caption_files.items()}
    assert current_ratings(tmp_path, "shop", files_by_cell) == ratings

    write_json_lines(caption_files["bad"], [{"id": "a", "caption": "better"}])
    assert current_ratings(tmp_path, "shop", files_by_cell) is None


def test_sheets_from_two_exports_are_refused(tmp_path, caption_files):
    sheets = [export_and_rate(tmp_path, caption_files, name) for name in ("first.xlsx", "second.xlsx")]
    with pytest.raises(PoetError, match="different exports"):
        import_sheets(tmp_path, sheets)
