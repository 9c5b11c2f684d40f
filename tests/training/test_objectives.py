"""Self-critical training, and the worker's reinforcement without a manager."""

from dataclasses import replace

import pytest

from tests.toy import ROWS, Toy, fit


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return Toy(tmp_path_factory.mktemp("toy"), ROWS)


@pytest.mark.parametrize("name", ["hrl-flat", "poet", "pointernet", "unified-transformer"])
def test_reinforcement_raises_the_reward_of_a_half_trained_model(name, toy):
    job = toy.job(name, epochs=6, rl_epochs=20, rl_lr=0.005, rl_samples=8, patience=20)
    history = fit(replace(job, self_critical=name != "hrl-flat")).history
    rewards = [epoch["val/reward"] for epoch in history]
    assert max(rewards[6:]) > 1.1 * max(rewards[:6])
