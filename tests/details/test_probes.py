import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score

from poet.details.probes import NO, RIDGE_PENALTY, YES, Questions, _ridge, fit_probes


def random_vectors(rows, dim, seed=0):
    return (np.random.default_rng(seed).normal(size=(rows, dim)) / dim**0.5).astype(np.float32)


def fit(vectors, is_yes, zero_shot=None):
    answers = np.where(is_yes, YES, NO).astype(np.int8).reshape(len(vectors), -1)
    names = [str(column) for column in range(answers.shape[1])]
    return fit_probes(vectors, [Questions(names, np.arange(len(vectors)), answers)], zero_shot or {})


@pytest.mark.parametrize("dim", [5, 50])
def test_a_held_out_score_is_that_of_a_fit_without_the_row(dim):
    vectors = random_vectors(20, dim)
    vectors -= vectors.mean(0)
    answers = np.where(vectors[:, :1] > 0, YES, NO).astype(np.int8)
    _, scores = _ridge(vectors, answers)
    without_first = Ridge(RIDGE_PENALTY).fit(vectors[1:], answers[1:, 0])
    assert scores[0, 0] + answers.mean() == pytest.approx(without_first.predict(vectors[:1])[0], abs=1e-4)


def test_probabilities_are_calibrated_on_new_products():
    vectors = random_vectors(4000, 60)
    truth = 1 / (1 + np.exp(-20 * vectors[:, 0]))
    is_yes = np.random.default_rng(1).random(4000) < truth
    probes = fit(vectors[:1000], is_yes[:1000])
    predicted = np.array([probes(vector)["0"] for vector in vectors[1000:]])
    for low in (0, 0.25, 0.5, 0.75):
        in_bin = (low <= predicted) & (predicted < low + 0.25)
        assert is_yes[1000:][in_bin].mean() == pytest.approx(predicted[in_bin].mean(), abs=0.06)


def test_no_probe_is_kept_for_what_the_vectors_do_not_show():
    is_yes = np.random.default_rng(1).random((200, 100)) < 0.3
    assert fit(random_vectors(200, 300), is_yes).names == []


def test_a_zero_shot_direction_makes_up_for_few_examples():
    vectors = random_vectors(2400, 400)
    is_yes = np.arange(2400) % 80 == 0  # five of the 400 to train on
    vectors[is_yes, 0] += 0.2

    def precision(zero_shot):
        probes = fit(vectors[:400], is_yes[:400], zero_shot)
        return average_precision_score(is_yes[400:], [probes(vector).get("0", 0) for vector in vectors[400:]])

    assert precision({"0": np.eye(400, dtype=np.float32)[0]}) > 5 * precision({})
