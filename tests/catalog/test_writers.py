"""Written tables keep their cells' values."""

from datetime import timedelta

from openpyxl import load_workbook

from poet.catalog.writers import WRITERS


def test_a_duration_of_zero_is_not_written_as_an_empty_cell(tmp_path):
    path = tmp_path / "out.xlsx"
    WRITERS[".xlsx"](path, ["id", "watched"], [["a", timedelta(0)]])
    assert load_workbook(path).active["B2"].value == timedelta(0)
