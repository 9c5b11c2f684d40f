import numpy as np
import pytest

from poet.details.caption import Caption, Doubt
from poet.evaluation.details import (
    NO_DETAILS,
    DetailCounts,
    add_detail_scores,
    count_details,
    count_text_details,
    detail_measures,
    guarded_row,
    read_curve,
    review_measures,
    risk_coverage_curve,
)
from poet.evaluation.metrics import Scores
from poet.utils.files import write_json_lines

RIGHT = DetailCounts(expected=2, right=2, wrong=0)
WRONG = DetailCounts(expected=3, right=1, wrong=2)
SILENT = DetailCounts(expected=1, right=0, wrong=0)
UNCOUNTED = DetailCounts(expected=0, right=0, wrong=0)


def caption(confidence, doubted=False):
    return Caption("A dress.", confidence, (Doubt("dress", "not clear in the photo"),) if doubted else ())


@pytest.mark.parametrize(
    ("stated", "reference", "expected"),
    [
        ({"V"}, {"V"}, (1, 1, 0)),
        ({"round"}, {"V"}, (1, 0, 1)),
        ({"V", "round"}, {"V"}, (1, 0, 1)),  # or a caption could name every value and never be wrong
        (set(), {"V"}, (1, 0, 0)),
        ({"square"}, {"V", "round"}, (0, 0, 0)),
        ({"V"}, set(), (0, 0, 0)),
    ],
)
def test_a_kind_counts_only_where_the_reference_states_one_value(stated, reference, expected):
    assert count_details({"neck": stated, "leg": {"wide"}}, {"neck": reference}) == expected


def test_wrong_products_are_a_share_of_all_and_details_a_share_of_those_stated_or_expected():
    measures = detail_measures([RIGHT, WRONG, SILENT, UNCOUNTED])
    assert measures == {"wrong_detail": 25, "details_right": 60, "details_found": 50}


def test_only_captions_without_doubts_are_accepted():
    captions = [caption(0.9), caption(0.9), caption(0.9, doubted=True), caption(0.1, doubted=True)]
    assert review_measures([RIGHT, WRONG, WRONG, WRONG], captions) == {"accepted": 50, "accepted_wrong": 50}


def test_a_share_of_nothing_is_left_out_and_not_shown_as_zero():
    assert detail_measures([UNCOUNTED]) == {"wrong_detail": 0}
    assert review_measures([WRONG], [caption(0, doubted=True)]) == {"accepted": 0}


@pytest.mark.parametrize("tied", [(RIGHT, WRONG), (WRONG, RIGHT)])
def test_the_curve_starts_with_the_most_confident_and_accepts_ties_together(tied):
    captions = [caption(0.2), caption(0.5), caption(0.5), caption(0.9)]
    curve = risk_coverage_curve([WRONG, *tied, RIGHT], captions)
    assert curve == [(0.9, 25, 0), (0.5, 75, pytest.approx(100 / 3)), (0.2, 100, 50)]


def test_references_that_disagree_on_a_kind_do_not_count_it():
    def necklines(text):
        return {"neck": {"V", "round"} & set(text.split())}

    assert count_text_details("V", ["V", "plain"], necklines) == (1, 1, 0)
    assert count_text_details("V", ["V", "round"], necklines) == UNCOUNTED


def test_the_scores_with_intervals_equal_the_plain_measures():
    counts = [RIGHT, WRONG, WRONG, SILENT]
    captions = [caption(0.9), caption(0.9), caption(0.1, doubted=True), caption(0.9)]
    scores = Scores()
    add_detail_scores(scores, counts, captions)
    assert scores.weighted(np.ones(4)) == pytest.approx(detail_measures(counts) | review_measures(counts, captions))


def test_a_model_without_a_detector_is_not_scored_as_never_wrong(tmp_path):
    unchecked = caption(0, doubted=True)
    scores = Scores()
    add_detail_scores(scores, [UNCOUNTED], [unchecked])
    assert scores.weighted(np.ones(1)) == {"accepted": 0}
    assert scores.not_computed["wrong_detail"] == NO_DETAILS

    write_json_lines(tmp_path / "guarded.jsonl", [guarded_row("1", unchecked, UNCOUNTED)])
    assert read_curve(tmp_path / "guarded.jsonl") == []


def test_a_stored_curve_has_a_point_for_each_percent(tmp_path):
    rows = [guarded_row(str(n), caption(n / 400), WRONG if n < 100 else RIGHT) for n in range(400)]
    write_json_lines(tmp_path / "guarded.jsonl", rows)
    curve = read_curve(tmp_path / "guarded.jsonl")
    assert [point.accepted for point in curve] == list(range(1, 101))
    assert (curve[74].wrong, curve[99].wrong) == (0, 25)
