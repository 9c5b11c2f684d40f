"""What the report says first, and how it marks its tables."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from poet.evaluation.metrics import Scores
from poet.evaluation.records import EvaluationRecord, TrainingRecord
from poet.stages import report
from poet.utils.files import read_json
from poet.workspace.layout import Workspace
from tests.stored import unpack
from tests.support import poet, set_params


@pytest.fixture
def report_on(tmp_path):
    """A function from each model's per-row counts to the workspace, with its report written."""
    stored = unpack("dbbcf10", tmp_path)

    def write(cider_by_model, processed=None):
        (original,) = map(stored.outputs, stored.cells())
        set_params(stored.root, matrix={"models": list(cider_by_model)})
        workspace = Workspace(stored.root)
        for cell in workspace.cells():
            outputs = workspace.outputs(cell)
            shutil.copytree(original.model, outputs.model, copy_function=shutil.copyfile)
            shutil.copytree(original.counts.parent, outputs.counts.parent, copy_function=shutil.copyfile)
            scores = Scores.load(outputs.counts)
            is_first = np.arange(len(scores.counts["BLEU"])) == 0
            first, others = cider_by_model[cell.model]
            scores.add_ratio("CIDEr", np.where(is_first, first, others))
            scores.add_ratio("malformed", is_first if cell.model == "poet" else ~is_first)
            if processed:
                scores.add_prefixed("processed", Scores({"BLEU": scores.counts["BLEU"]}))
                scores.add_ratio("processed/CIDEr", np.full(len(is_first), processed[cell.model]))
                replace(EvaluationRecord.load(outputs.evaluation), test=scores.values).save(outputs.evaluation)
            scores.save(outputs.counts)
            history = [{"val/loss": 1.0, "seconds": 1.0}] if cell.model == "poet" else []
            training = TrainingRecord.load(outputs.training)
            replace(training, history=history, best_epoch=len(history)).save(outputs.training)
        report.run(workspace)
        return workspace

    return write


def opening(workspace):
    page = workspace.report.read_text()
    return " ".join(re.sub("<.*?>", "", page[page.index("</h1>") : page.index("<img")]).split())


@pytest.mark.parametrize(
    ("counts", "min_items", "expected"),
    [
        ((3, 3), 2, "poet wins, with a CIDEr of 300.0. It is 200.0 ahead of nearest .* more than noise"),
        ((9, 0.5), 2, "poet scores highest.* may be noise"),
        ((3, 3), 20, "poet scores highest.* test rows are too few to tell"),
        ((1, 1), 2, "nearest and poet tie"),
    ],
)
def test_it_opens_with_the_winner_and_whether_its_lead_is_noise(report_on, monkeypatch, counts, min_items, expected):
    monkeypatch.setattr("poet.evaluation.report.MIN_ITEMS_FOR_CIDER", min_items)
    assert re.search(expected, opening(report_on({"poet-gcn": (0, 0), "nearest": (1, 1), "poet": counts})))


def test_the_papers_text_is_compared_on_processed_references(report_on, monkeypatch):
    monkeypatch.setattr("poet.evaluation.report.MIN_ITEMS_FOR_CIDER", 2)
    workspace = report_on({"nearest": (2, 2), "poet": (1, 1)}, processed={"nearest": 3, "poet": 7})
    nearest, _ = read_json(workspace.comparison)

    assert "On processed references, poet wins, with a CIDEr of 700.0. It is 400.0 ahead" in opening(workspace)
    assert nearest["against_poet"]["value"] == pytest.approx(-400)
    page = workspace.report.read_text()
    assert "700.0" in page[page.index("Table 2") : page.index("Content and diversity")]
    monkeypatch.chdir(workspace.root)
    assert "700.0" in poet("results")


def test_it_marks_the_best_values_and_unfinished_training_and_keeps_shares_within_0_and_100(report_on):
    workspace = report_on({"nearest": (2, 2), "poet": (1, 1)})
    page = workspace.report.read_text()
    rows = {row["model"]: row for row in read_json(workspace.comparison)}
    malformed = {model: row["estimates"]["malformed"] for model, row in rows.items()}

    assert (malformed["poet"]["low"], malformed["nearest"]["high"]) == (0, 100)
    bold = set(re.findall(r'class="best">([\d.]+)', page))
    assert bold == {"200.0", f"{malformed['poet']['value']:.1f}"}  # the other columns tie
    assert (rows["poet"]["still_improving"], rows["nearest"]["still_improving"]) == ([0], [])
    assert "poet †" in page and "nearest †" not in page
