"""Table 3: a blind sheet of captions for people to rate, and the means and agreement of the filled sheets."""

import random
import secrets
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from poet.catalog.items import load_items
from poet.catalog.table import cell_text, find_tables, join_sheets
from poet.catalog.writers import workbook_cell
from poet.errors import PoetError
from poet.evaluation.records import FinishedCell
from poet.evaluation.statistics import krippendorff_alpha
from poet.utils.files import Record, atomic_write, file_digest, read_json_lines
from poet.workspace.layout import Workspace

CRITERIA = ("fluency", "diversity", "overall")
GRADES = ("1", "2", "3", "4", "5")
INSTRUCTION = "Rate each caption from 1 (worst) to 5 (best). 请为每条文案打分：1 最差，5 最好。"


@dataclass(frozen=True)
class SheetKey(Record):
    """Stays in the workspace, since it says which model wrote which row."""

    dataset: str
    captions: dict[str, str]  # the hash of each model's captions
    models: dict[str, str]  # by row code


@dataclass(frozen=True)
class Ratings(Record):
    dataset: str
    captions: dict[str, str]
    sheets: int
    means: dict[str, dict[str, float]]  # by model and criterion
    agreement: dict[str, float | None]


def export_sheet(workspace: Workspace, cells: Sequence[FinishedCell], items: int, out: Path) -> int:
    """For one cell of each model. Gives the number of rows."""
    dataset, files = cells[0].cell.dataset, {done.cell.model: workspace.outputs(done.cell).captions for done in cells}
    captions = {model: {row["id"]: row["caption"] for row in read_json_lines(path)} for model, path in files.items()}
    tested = [item for item in load_items(workspace.data(dataset).items) if item.id in captions[cells[0].cell.model]]
    sheet, rng, rows, models = f"s{secrets.token_hex(3)}", random.SystemRandom(), [], dict[str, str]()
    for item in rng.sample(tested, min(items, len(tested))):
        for model in rng.sample(list(files), len(files)):
            models[code := f"{sheet}-{len(models) + 1}"] = model
            rows.append([code, " | ".join(item.media), " | ".join(map(str, item.aspects)), captions[model][item.id]])
    SheetKey(dataset, {model: file_digest(path) for model, path in files.items()}, models).save(
        _key_path(workspace, sheet)
    )
    _write_workbook(rows, out)
    return len(rows)


def _key_path(workspace: Workspace, sheet: str) -> Path:
    return workspace.ratings / "keys" / f"{sheet}.json"


def _write_workbook(rows: list[list[str]], out: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.styles import Alignment
    from openpyxl.worksheet.datavalidation import DataValidation

    book = Workbook()
    sheet = book.active
    sheet.append([INSTRUCTION])
    sheet.append(["code", "media", "aspects", "caption", *CRITERIA])
    for row in rows:
        sheet.append(cells := [workbook_cell(sheet, text or " ") for text in row])
        for cell in cells:
            cell.alignment = Alignment(wrap_text=True, vertical="top")
    for letter, width in zip("ABCD", (14, 26, 40, 70), strict=True):
        sheet.column_dimensions[letter].width = width
    grades = f"E3:G{len(rows) + 2}"
    sheet.add_data_validation(DataValidation("whole", "1", "5", sqref=grades, showErrorMessage=True, allow_blank=True))
    sheet.freeze_panes = "A3"
    with atomic_write(out) as scratch:
        book.save(scratch)


def import_sheets(workspace: Workspace, sheets: Sequence[Path]) -> Ratings:
    """Each file is one rater's copy of the same exported sheet. Cells left empty are skipped."""
    if len({path.resolve() for path in sheets}) < len(sheets):
        raise PoetError("a sheet is named twice")
    filled = [_read_sheet(path) for path in sheets]
    exports = {code.partition("-")[0] for grades in filled for code, _ in grades}
    if len(exports) > 1:
        raise PoetError(f"the rows come from different exports ({', '.join(sorted(exports))}); import one at a time")
    if not (name := exports.pop()).isalnum() or not _key_path(workspace, name).exists():
        raise PoetError(f"the sheet {name} was not exported from this workspace")
    key, by_row, by_model = SheetKey.load(_key_path(workspace, name)), defaultdict(list), defaultdict(list)
    for path, grades in zip(sheets, filled, strict=True):
        for (code, criterion), grade in grades.items():
            if code not in key.models:
                raise PoetError(f"{path.name}: the code {code} is not one of the sheet's")
            by_row[code, criterion].append(grade)
            by_model[key.models[code], criterion].append(grade)
    means = {m: {c: fmean(by_model[m, c]) for c in CRITERIA if by_model[m, c]} for m in key.captions}
    agreement = {c: krippendorff_alpha(by_row[code, c] for code in key.models) for c in CRITERIA}
    ratings = Ratings(key.dataset, key.captions, len(sheets), means, agreement)
    ratings.save(workspace.ratings / f"{key.dataset}.json")
    return ratings


def _read_sheet(path: Path) -> dict[tuple[str, str], int]:
    columns, grades = ("code", *CRITERIA), dict[tuple[str, str], int]()
    if not (tables := find_tables(path, {name: name for name in columns}, required=columns)):
        raise PoetError(f"{path}: found no header row with {', '.join(columns)}")
    for number, row in join_sheets(tables).rows:
        code = cell_text(row.get("code", "")).lower()
        for criterion in (name for name in CRITERIA if name in row):
            grade = str(row[criterion]).strip().removesuffix(".0")  # the value, whatever its number format shows
            if grade not in GRADES:
                raise PoetError(f"{path.name}, row {number}: {criterion} is {grade!r}, not a whole number from 1 to 5")
            if not code or (code, criterion) in grades:
                raise PoetError(f"{path.name}, row {number}: the code is missing or repeated")
            grades[code, criterion] = int(grade)
    if not grades:
        raise PoetError(f"{path.name} holds no ratings")
    return grades


def current_ratings(workspace: Workspace, dataset: str, cells: Sequence[FinishedCell]) -> Ratings | None:
    """Only while the models still write the captions that were rated."""
    if not (path := workspace.ratings / f"{dataset}.json").exists():
        return None
    ratings = Ratings.load(path)
    today = {(done.cell.model, file_digest(workspace.outputs(done.cell).captions)) for done in cells}
    return ratings if set(ratings.captions.items()) <= today else None
