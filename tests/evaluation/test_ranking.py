"""The safer kind of model is champion, unless another leads it beyond the noise."""

from statistics import fmean

import numpy as np
import pytest
from scipy import stats

from poet.evaluation.metrics import cider_by_item, tokenize_corpus
from poet.evaluation.ranking import Ranking, best_cell
from poet.evaluation.records import Cell, EvaluationRecord, FinishedCell, TrainingRecord
from poet.utils.files import read_json, write_json
from tests.stored import unpack

ROWS = np.array([10.0, 80, 30, 0, 200, 50, 20, 90, 5, 15])
LUCKY = ROWS + np.array([300, -5, 0, 0, -20, 5, 0, -10, 0, 0])  # half as much again, from one row
STEADY = ROWS + np.array([4, 6, 3, 5, 7, -1, 4, 6, 2, 5])


def finished(model, kind, rows, malformed=0):
    rows = list(map(float, rows))
    scores = {"CIDEr": fmean(rows), "malformed": malformed}
    training = TrainingRecord("", {}, "nothing", 0, [], 0, kind)
    evaluation = EvaluationRecord("", {}, "same", "CIDEr", {}, {}, {}, 0, scores, rows)
    return FinishedCell(Cell("shop", model, 0), training, evaluation)


@pytest.mark.parametrize(
    ("adapted", "nearest", "writer", "expected"),
    [
        (None, ROWS, LUCKY, "nearest"),
        (None, ROWS, STEADY, "writer"),
        (None, ROWS, ROWS, "writer"),
        (ROWS, ROWS, ROWS, "adapted"),
        (None, 0 * ROWS, 0 * ROWS, "nearest"),
        (None, [10], [500], "nearest"),
        (ROWS, LUCKY, LUCKY, "adapted"),
        (ROWS, ROWS, None, "adapted"),
        (ROWS, STEADY, LUCKY, "nearest"),
        (STEADY, ROWS, ROWS + 1, "adapted"),
    ],
)
def test_the_best_cell(adapted, nearest, writer, expected):
    entries = [("writer", "writer", writer), ("nearest", "look-up", nearest), ("adapted", "adapted look-up", adapted)]
    cells = [finished(*entry) for entry in entries if entry[2] is not None]
    assert best_cell(cells).cell.model == expected


def test_of_two_writers_the_higher_score_wins_unless_it_is_malformed():
    plain = finished("plain", "writer", ROWS)
    assert best_cell([plain, finished("lucky", "writer", LUCKY)]).cell.model == "lucky"
    assert (
        best_cell([finished("lucky", "writer", LUCKY, 60), finished("nearest", "look-up", LUCKY, 60), plain]) == plain
    )


def test_the_interval_is_that_of_a_paired_t_test():
    low, high = stats.ttest_rel(LUCKY, ROWS).confidence_interval(0.9)
    writer, look_up = map(Ranking.of_cell, (finished("a", "writer", LUCKY), finished("b", "look-up", ROWS)))
    assert writer.describe_lead(look_up) == f"a lead of +27.0, 90% interval {low:+.1f} to {high:+.1f} on 10 rows"


def test_on_one_row_the_training_descriptions_tell_which_words_are_rare():
    training = [[f"soft top in {fabric}"] for fabric in ("silk", "wool", "linen")]
    background = tokenize_corpus([""] * 3, training, "en")
    common, rare = (tokenize_corpus([text], [["soft top in silk"]], "en") for text in ("soft top", "in silk"))
    assert cider_by_item(rare, background)[0] > cider_by_item(common, background)[0] == 0


def test_an_older_record_tells_its_kind_by_its_history(tmp_path):
    (path,) = unpack("dbbcf10", tmp_path).root.glob("models/shop/poet-plus/0/training.json")
    assert TrainingRecord.load(path).kind == "writer"
    write_json(path, read_json(path) | {"history": []})
    assert TrainingRecord.load(path).kind == "look-up"
