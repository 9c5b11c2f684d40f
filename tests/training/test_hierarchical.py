"""The hierarchical captioner's objectives and stages."""

from dataclasses import replace
from itertools import count

import pytest
import torch
from torch.nn import functional as F

from poet.models.hrl import ManagerState
from poet.models.registry import MODELS, ModelSpec
from poet.settings import Variant
from poet.text.special import SOS
from poet.training.checkpoint import CheckpointStore
from poet.training.data import BatchLoader
from poet.training.distributed import ProcessGroup
from poet.training.events import StepsDone
from poet.training.hierarchical import discounted_returns
from poet.training.objectives import roll_out
from poet.training.optimizer import Optimizer
from poet.utils.storage import Folder
from tests.toy import ROWS, Toy, fit, untrained


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return Toy(tmp_path_factory.mktemp("toy"), ROWS)


@pytest.fixture(scope="module")
def job(toy):
    return toy.job("hrl", epochs=25, patience=25, rl_epochs=4, batch_size=4, rl_temperature=1.5)


@pytest.fixture(scope="module")
def weights(job):
    return fit(job).best_weights


@pytest.fixture
def hrl(job, weights):
    model = untrained(job)
    model.load_state_dict(weights)
    return model.eval()


def objectives_by_stage(job):
    trainer = job.make_trainer()
    stages = trainer.plan_stages(trainer.build_model())
    return [[objective.metric_name for objective in stage.objectives] for stage in stages]


def without_seconds(history):
    return [metrics | {"seconds": 0} for metrics in history]


def test_returns_are_discounted_by_word_or_by_goal():
    rewards = torch.tensor([1.0, 2, 4, 8])
    assert discounted_returns(rewards, torch.arange(4), 0.5).tolist() == [4, 6, 8, 8]
    assert discounted_returns(rewards, torch.tensor([1, 1, 2, 2]), 0.5).tolist() == [9, 9, 12, 12]


@pytest.mark.parametrize("name", ["critic_loss", "loss", "worker_reward", "manager_reward", "reward"])
def test_each_objective_changes_only_its_own_parameters(name, toy, job, hrl):
    stages = replace(job, self_critical=True).make_trainer().plan_stages(hrl)
    objective = {each.metric_name: each for stage in stages for each in stage.objectives}[name]
    before = {key: weight.clone() for key, weight in hrl.named_parameters()}
    hrl.goal_noise = 5
    optimizer = Optimizer(hrl, weight_decay=0.05, feature_dropout=0, precision="float32", group=ProcessGroup())
    optimizer.prepare(objective)
    optimizer.step(objective, BatchLoader(toy.examples(hrl), hrl).load(range(len(ROWS))), lr=0.01, loss_divisor=10)

    changed = {key for key, weight in hrl.named_parameters() if not torch.equal(weight, before[key])}
    critic = {key for key in before if key.startswith("manager.critic.")}
    manager = {key for key in before if key.startswith("manager.")} - critic
    worker = before.keys() - manager - critic
    own = {"critic_loss": critic, "worker_reward": worker, "manager_reward": manager}.get(name, manager | worker)
    assert changed <= own
    assert all("baseline" in key or key.endswith("bias") for key in own - changed)


@pytest.mark.parametrize("noise", [0, 0.5])
def test_goals_change_only_where_the_critic_ends_a_phrase(noise, toy, job, hrl):
    batch, _ = toy.examples(hrl).batch(range(len(ROWS)), hrl)
    rollout = roll_out(hrl, *hrl.encode(batch, noise), job.settings, 12)
    goals = torch.stack([ManagerState.within(state).goal for state in rollout.states], 2).flatten(0, 1)
    inputs = F.pad(rollout.words.flatten(0, 1), (1, 0), value=SOS)[:, :-1]
    logits, _ = hrl.manager.critic(inputs)
    ends = logits[:, 1:] > 0
    assert ends.any() and not ends.all()
    assert torch.equal((goals[:, 1:] != goals[:, :-1]).any(-1), ends)


def test_the_stages_follow_each_other_and_resume_anywhere(job, tmp_path):
    job = replace(job, settings=job.settings.model_copy(update={"epochs": 2, "checkpoint_steps": 1}))
    expected = fit(job)
    names = ["critic_loss"] * 3 + ["loss"] * 2 + ["worker_reward"] * 3 + ["manager_reward", "worker_reward"]
    assert [next(iter(epoch)) for epoch in expected.history] == [f"train/{name}" for name in names]
    assert expected.history[2]["val/critic_F1"] > 60

    checkpoints = CheckpointStore(Folder(tmp_path))
    steps = count(1)

    def stop_at_every_other_step(event):
        if isinstance(event, StepsDone) and next(steps) % 2 == 0:
            raise KeyboardInterrupt

    for _ in range(40):
        try:
            resumed = fit(job, checkpoints, stop_at_every_other_step)
            break
        except KeyboardInterrupt:
            continue
    assert without_seconds(resumed.history) == without_seconds(expected.history)
    torch.testing.assert_close(resumed.best_weights, expected.best_weights, atol=0, rtol=0)


def test_the_ablation_without_reinforcement_is_the_warm_start(toy):
    assert MODELS["hrl-xe"].network == MODELS["hrl"].network
    plain, whole = (fit(toy.job(name, dropout=0.2, epochs=2, rl_epochs=2)).history for name in ("hrl-xe", "hrl"))
    assert len(whole) == len(plain) + 2 and whole[4]["val/loss"] == plain[4]["val/loss"]


def test_a_users_subclass_is_trained_in_the_same_stages(job, tmp_path):
    (tmp_path / "mine.py").write_text("from poet.models.hrl import Hierarchical\nclass Mine(Hierarchical): ...\n")
    spec = ModelSpec.from_settings("mine", Variant(base="mine.py:Mine", worker_turns=1), tmp_path).completed()
    assert objectives_by_stage(replace(job, spec=spec)) == [
        ["critic_loss"],
        ["loss"],
        ["worker_reward", "manager_reward"],
    ]
