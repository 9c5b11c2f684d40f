"""The paper's Table 3: a blind sheet of captions for people to rate, and the means and agreement of the filled sheets.

A ratings folder holds DATASET.json, the latest imported ratings, and keys/SHEET.json for each exported sheet.
"""

import random
import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from poet.catalog.cells import cell_text
from poet.catalog.items import Item
from poet.catalog.table import find_tables, join_sheets
from poet.catalog.writers import workbook_cell
from poet.errors import PoetError
from poet.evaluation.records import Cell, read_captions
from poet.evaluation.statistics import krippendorff_alpha
from poet.utils.files import Record, atomic_write, file_digest

CRITERIA = ("fluency", "diversity", "overall")
GRADES = ("1", "2", "3", "4", "5")
INSTRUCTION = "Rate each caption from 1 (worst) to 5 (best). 请为每条文案打分：1 最差，5 最好。"
HEADER = ("code", "media", "aspects", "caption", *CRITERIA)
COLUMN_WIDTHS = {"A": 14, "B": 26, "C": 40, "D": 70}

Grades = dict[tuple[str, str], int]  # one rater's, by row code and criterion


@dataclass(frozen=True)
class SheetKey(Record):
    """Says which model wrote which row of a sheet, and so is kept from the raters."""

    dataset: str
    captions: dict[str, str]  # the hash of each model's captions
    models: dict[str, str]  # by row code


@dataclass(frozen=True)
class Ratings(Record):
    """What the raters of one exported sheet found."""

    dataset: str
    captions: dict[str, str]  # the hash of each model's captions
    sheets: int  # one for each rater
    means: dict[str, dict[str, float]]  # by model and criterion
    agreement: dict[str, float | None]  # Krippendorff's alpha, by criterion


def export_sheet(
    folder: Path, dataset: str, items: Sequence[Item], caption_files: Mapping[str, Path], sample_size: int, out: Path
) -> int:
    """Write a workbook with each model's caption for some random test items, and return its number of rows.

    `caption_files` holds one file for each model. The sheet's key is saved in the ratings folder.
    """
    captions = {model: read_captions(path) for model, path in caption_files.items()}
    models = list(captions)
    test_items = [item for item in items if item.id in captions[models[0]]]

    rng = random.SystemRandom()
    sheet_id = f"s{secrets.token_hex(3)}"
    rows: list[list[str]] = []
    model_by_code = {}
    for item in rng.sample(test_items, min(sample_size, len(test_items))):
        media = " | ".join(item.media)
        aspects = " | ".join(map(str, item.aspects))
        for model in rng.sample(models, len(models)):
            code = f"{sheet_id}-{len(rows) + 1}"
            model_by_code[code] = model
            rows.append([code, media, aspects, captions[model][item.id]])

    digests = {model: file_digest(path) for model, path in caption_files.items()}
    SheetKey(dataset, digests, model_by_code).save(_key_file(folder, sheet_id))
    _write_workbook(rows, out)
    return len(rows)


def import_sheets(folder: Path, sheets: Sequence[Path]) -> Ratings:
    """Average the filled sheets, save the result in the ratings folder, and return it.

    Each file is one rater's copy of the same exported sheet. Empty cells are skipped. Raises PoetError for a bad sheet.
    """
    if len({path.resolve() for path in sheets}) < len(sheets):
        raise PoetError("a sheet is named twice")
    grades_by_sheet = [_read_sheet(path) for path in sheets]
    key = _load_key(folder, grades_by_sheet)

    by_row: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    by_model: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for path, grades in zip(sheets, grades_by_sheet, strict=True):
        for (code, criterion), grade in grades.items():
            if code not in key.models:
                raise PoetError(f"{path.name}: the code {code} is not one of the sheet's")
            by_row[code, criterion].append(grade)
            by_model[key.models[code], criterion].append(grade)

    means = {}
    for model in key.captions:
        rated_criteria = [criterion for criterion in CRITERIA if by_model[model, criterion]]
        means[model] = {criterion: fmean(by_model[model, criterion]) for criterion in rated_criteria}
    agreement = {}
    for criterion in CRITERIA:
        agreement[criterion] = krippendorff_alpha(by_row[code, criterion] for code in key.models)

    ratings = Ratings(key.dataset, key.captions, len(sheets), means, agreement)
    ratings.save(_ratings_file(folder, key.dataset))
    return ratings


def current_ratings(folder: Path, dataset: str, caption_files: Mapping[Cell, Path]) -> Ratings | None:
    """Return a data set's ratings, or None if it has none or a model no longer writes the captions that were rated."""
    ratings_file = _ratings_file(folder, dataset)
    if not ratings_file.exists():
        return None
    ratings = Ratings.load(ratings_file)
    current_digests = {(cell.model, file_digest(path)) for cell, path in caption_files.items()}
    return ratings if current_digests.issuperset(ratings.captions.items()) else None


def _ratings_file(folder: Path, dataset: str) -> Path:
    return folder / f"{dataset}.json"


def _key_file(folder: Path, sheet_id: str) -> Path:
    return folder / "keys" / f"{sheet_id}.json"


def _load_key(folder: Path, grades_by_sheet: Sequence[Grades]) -> SheetKey:
    """Return the key of the one export that all the row codes name."""
    codes = [code for grades in grades_by_sheet for code, _ in grades]
    sheet_ids = sorted({code.partition("-")[0] for code in codes})
    if len(sheet_ids) > 1:
        raise PoetError(f"the rows come from different exports ({', '.join(sheet_ids)}); import one at a time")
    (sheet_id,) = sheet_ids
    if not sheet_id.isalnum() or not _key_file(folder, sheet_id).exists():
        raise PoetError(f"the sheet {sheet_id} was not exported from this workspace")
    return SheetKey.load(_key_file(folder, sheet_id))


def _write_workbook(rows: list[list[str]], out: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.styles import Alignment
    from openpyxl.worksheet.datavalidation import DataValidation

    workbook = Workbook()
    sheet = workbook.active
    sheet.append([INSTRUCTION])
    sheet.append(HEADER)
    sheet.freeze_panes = "A3"
    for letter, width in COLUMN_WIDTHS.items():
        sheet.column_dimensions[letter].width = width

    for row in rows:
        cells = [workbook_cell(sheet, text or " ") for text in row]
        sheet.append(cells)
        for cell in cells:
            cell.alignment = Alignment(wrap_text=True, vertical="top")

    grade_cells = f"E3:G{len(rows) + 2}"
    only_grades = DataValidation(
        "whole", GRADES[0], GRADES[-1], sqref=grade_cells, showErrorMessage=True, allow_blank=True
    )
    sheet.add_data_validation(only_grades)
    with atomic_write(out) as scratch:
        workbook.save(scratch)


def _read_sheet(path: Path) -> Grades:
    columns = ("code", *CRITERIA)
    tables = find_tables(path, {name: name for name in columns}, required=columns)
    if not tables:
        raise PoetError(f"{path}: found no header row with {', '.join(columns)}")

    grades: Grades = {}
    for number, row in join_sheets(tables).rows:
        code = cell_text(row.get("code", "")).lower()
        for criterion in CRITERIA:
            if criterion not in row:
                continue
            grade = str(row[criterion]).strip().removesuffix(".0")  # the value, whatever its number format shows
            if grade not in GRADES:
                raise PoetError(f"{path.name}, row {number}: {criterion} is {grade!r}, not a whole number from 1 to 5")
            if not code or (code, criterion) in grades:
                raise PoetError(f"{path.name}, row {number}: the code is missing or repeated")
            grades[code, criterion] = int(grade)
    if not grades:
        raise PoetError(f"{path.name} holds no ratings")
    return grades
