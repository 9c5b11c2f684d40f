"""The verdict on two models, and on whether a training had levelled off."""

import pytest
from scipy import stats

from poet.evaluation.convergence import was_still_improving
from poet.evaluation.head_to_head import CaptionPair, HeadToHead
from poet.evaluation.records import TrainingRecord
from tests.evaluation.test_ranking import LUCKY, ROWS, STEADY


def head_to_head(a_scores, b_scores):
    scores = enumerate(zip(a_scores, b_scores, strict=True))
    return HeadToHead([CaptionPair(str(row), "reference", f"worth {a}", f"worth {b}", a, b) for row, (a, b) in scores])


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        (ROWS, STEADY, "B is better"),
        (STEADY, ROWS, "A is better"),
        (ROWS, LUCKY, "too few to tell"),
        (ROWS[:9], ROWS[:9] + 5, "too few to tell"),
        (ROWS, ROWS, "same captions"),
    ],
)
def test_only_a_steady_lead_on_enough_rows_wins(a, b, verdict):
    assert head_to_head(a, b).verdict == verdict


def test_the_difference_is_b_less_a_with_a_paired_95_percent_interval():
    difference = head_to_head(ROWS, LUCKY).difference
    assert (difference.low, difference.high) == pytest.approx(stats.ttest_rel(LUCKY, ROWS).confidence_interval(0.95))


def test_the_greatest_changes_come_first_whichever_way_they_go():
    assert [pair.id for pair in head_to_head([5, 5, 50, 5], [5, 6, 10, 25]).changed] == ["2", "3", "1"]


@pytest.mark.parametrize(
    ("losses", "best_epoch", "patience", "expected"),
    [
        ([5, 4, 3, 2, 1], 5, 8, True),
        ([5, 4, 3, 2, 1], 2, 8, True),  # CIDEr peaked by luck, and the loss is still falling
        ([5, 1, 2, 3, 4], 5, 8, True),
        ([5, 1, 2, 3, 4], 2, 8, False),
        ([9, 8, 7, 6, 5, 4, 3, 2, 1, 2], 9, 1, False),  # it ran out of patience
        ([], 0, 8, False),
    ],
)
def test_a_training_was_still_improving_if_its_last_epochs_made_progress(losses, best_epoch, patience, expected):
    history = [{"val/loss": loss} for loss in losses]
    training = TrainingRecord("", {"train.patience": patience}, "val/CIDEr", best_epoch, history, 1)
    assert was_still_improving(training) == expected
