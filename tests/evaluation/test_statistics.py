import numpy as np
import pytest

from poet.evaluation.statistics import BootstrapMean, bootstrap_scores, holm, krippendorff_alpha


def resampling_weights(items):
    (result,) = bootstrap_scores([lambda weights: {"weights": weights}], items)
    return result["weights"]


def mean_over_seeds(scores_by_seed, weights):
    values = [scores.mean() for scores in scores_by_seed]
    resamples = [weights @ scores / len(scores) for scores in scores_by_seed]
    return BootstrapMean.mean(values, resamples)


def test_an_interval_has_the_width_that_theory_gives():
    items = 400
    scores = np.random.default_rng(0).normal(size=items)
    standard_error = scores.std() / items**0.5
    estimate = mean_over_seeds([scores], resampling_weights(items)).estimate()
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * standard_error, rel=0.05)


@pytest.mark.parametrize(
    ("gain", "seed_noise", "least", "most"), [(0, 0.1, 0.01, 0.07), (0, 0, 0, 0.07), (0.1, 0, 0.95, 1)]
)
def test_a_paired_test_finds_small_gains_and_is_not_fooled_by_seeds(gain, seed_noise, least, most):
    items = 50
    seeds = 3
    trials = 500
    rng = np.random.default_rng(0)
    weights = resampling_weights(items)

    def noisy_scores(difficulty):
        return difficulty + 0.1 * rng.normal(size=(seeds, items)) + seed_noise * rng.normal(size=(seeds, 1))

    significant = 0
    for _ in range(trials):
        difficulty = rng.normal(size=items)
        model = mean_over_seeds(noisy_scores(difficulty) + gain, weights)
        baseline = mean_over_seeds(noisy_scores(difficulty), weights)
        significant += (model - baseline).p_value() < 0.05
    assert least <= significant / trials <= most


@pytest.mark.parametrize(("usual", "bound"), [(0, "low"), (100, "high")])
def test_a_clipped_interval_stays_within_the_scale(usual, bound):
    scores = np.array([100 - usual, *[usual] * 99])
    estimate = mean_over_seeds([scores], resampling_weights(100)).estimate()
    assert not 0 <= getattr(estimate, bound) <= 100
    assert getattr(estimate.clipped(100), bound) == usual


def test_holms_correction():
    assert holm({"a": 0.01, "b": 0.04, "c": 0.03}) == pytest.approx({"a": 0.03, "c": 0.06, "b": 0.06})


def test_alpha_on_krippendorffs_worked_example():
    units = [[1, 1, 1], [2, 2, 3, 2], [3] * 4, [3] * 4, [2] * 4, [1, 2, 3, 4], [4] * 4, [1, 1, 2, 1], [2] * 4]
    units += [[5, 5, 5], [1, 1], [3]]
    assert krippendorff_alpha(units) == pytest.approx(0.849, abs=1e-3)


def test_alpha_needs_something_that_was_rated_twice():
    assert krippendorff_alpha([[1], [2]]) is None
