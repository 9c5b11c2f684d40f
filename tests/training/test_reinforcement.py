"""The reward, the hierarchical captioner's phases, and self-critical fine-tuning."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.plain_cider import PlainCider
from poet.evaluation.ngrams import DocumentFrequencies, overlap
from poet.models.hrl import Plan, discounted
from poet.models.registry import MODELS
from poet.text.segmentation import phrase_ends, tokenize
from poet.text.special import EOS, PAD, SOS
from poet.training.checkpoint import CheckpointStore
from poet.training.data import BatchLoader
from poet.training.distributed import ProcessGroup
from poet.training.events import StepsDone
from poet.training.loop import Updater
from poet.training.objectives import cross_entropy, roll_out
from poet.utils.storage import Folder
from tests.toy import ROWS, Toy, fit, trained

texts = st.lists(st.integers(0, 5), min_size=1, max_size=14)
references = st.lists(texts, min_size=1, max_size=3)


def line(words):
    return " ".join(map(str, words))


@given(st.lists(references, min_size=2, max_size=6), st.lists(st.tuples(texts, texts, references), min_size=1))
def test_every_prefix_scores_as_in_pycocoevalcap(training, items):
    plain = PlainCider([list(map(line, texts)) for texts in training])
    found = overlap(
        [c for *captions, _ in items for c in captions], [r for *_, r in items], DocumentFrequencies.among(training)
    )
    expected = [
        plain(line(caption[:end]), list(map(line, theirs)))
        for *captions, theirs in items
        for caption in captions
        for end in range(1, len(caption) + 1)
    ]
    np.testing.assert_allclose(found.cider, expected, atol=1e-6)


@given(st.lists(references, min_size=2, max_size=9))
def test_frequencies_do_not_depend_on_how_many_items_are_counted_at_once(training):
    whole = DocumentFrequencies.among(training)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("poet.evaluation.ngrams.ITEMS_AT_ONCE", 2)
        assert np.array_equal(
            DocumentFrequencies.among(training).weights(whole.hashes[1:]), whole.weights(whole.hashes[1:])
        )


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
    model = job.make_trainer().build_model()
    model.load_state_dict(weights)
    return model.eval()


def test_a_captions_gains_add_up_to_its_cider(tmp_path):
    rows = [(1, f"brand:Brand{i}", f"{text[:-1]} by Brand{i}.") for i, (*_, text) in enumerate(ROWS)]
    toy = Toy(tmp_path, rows, min_count=2)  # so references hold words that only copying can reach
    job = toy.job("poet-pointer", epochs=12, rl_temperature=1)
    model = trained(job)
    lesson = BatchLoader(toy.examples(model), model).of(range(len(rows)))
    words = roll_out(model, *model.encode(lesson.batch), job.settings, 12).words
    assert (words >= job.make_trainer().sizes.words).any() and (words == EOS).any()

    truths = [[line([*tokenize(text.lower(), "en"), "<eos>"])] for text in toy.texts]
    plain = PlainCider(truths)
    for i, (samples, gains) in enumerate(zip(words.tolist(), lesson.gains(words), strict=True)):
        spelling = [*toy.tokenizer.words, *toy.aspects[i].new_words]
        expected = [plain(line(spelling[w].lower() for w in sample if w != PAD), truths[i]) for sample in samples]
        assert gains.sum(-1).tolist() == pytest.approx(expected, abs=1e-5)


def test_ending_where_the_reference_does_is_rewarded(toy, hrl):
    lesson = BatchLoader(toy.examples(hrl), hrl).of([0])
    whole = lesson.captions[:, None, 1:]
    cut_short = torch.cat([whole[..., :3], whole[..., -1:]], -1)
    assert lesson.gains(whole)[0, 0, -1] > 0.5 and lesson.gains(cut_short)[0, 0, -1] < 0


def test_returns_are_discounted_by_word_or_by_goal():
    gains = torch.tensor([1.0, 2, 4, 8])
    assert discounted(gains, torch.arange(4), 0.5).tolist() == [4, 6, 8, 8]
    assert discounted(gains, torch.tensor([1, 1, 2, 2]), 0.5).tolist() == [9, 9, 12, 12]


@pytest.mark.parametrize("name", ["critic_loss", "loss", "worker_reward", "manager_reward"])
def test_each_phase_changes_only_its_own_parameters(name, toy, job, hrl):
    phases = [*hrl.pretraining(), cross_entropy(hrl, 0), *hrl.reinforcement(job.settings)]
    phase = next(phase for phase in phases if phase.measure == name)
    before, hrl.goal_noise = {key: weight.clone() for key, weight in hrl.named_parameters()}, 5
    (updater := Updater(hrl, 0.05, 0, "float32", ProcessGroup())).begin(phase)
    updater.step(phase, BatchLoader(toy.examples(hrl), hrl).of(range(len(ROWS))), 0.01, 10)

    changed = {key for key, weight in hrl.named_parameters() if not torch.equal(weight, before[key])}
    critic = {key for key in before if key.startswith("manager.critic.")}
    manager = {key for key in before if key.startswith("manager.")} - critic
    worker = before.keys() - manager - critic
    own = {"critic_loss": critic, "loss": manager | worker, "worker_reward": worker, "manager_reward": manager}[name]
    assert changed <= own and all("baseline" in key or key.endswith("bias") for key in own - changed)


@pytest.mark.parametrize("noise", [0, 0.5])
def test_goals_change_only_where_the_critic_ends_a_segment(noise, toy, job, hrl):
    batch, _ = toy.examples(hrl).batch(range(len(ROWS)), hrl)
    drawn = roll_out(hrl, *hrl.encode(batch, noise), job.settings, 12)
    goals = torch.stack([Plan(*state[2:]).goal for state in drawn.states], 2).flatten(0, 1)
    read = torch.nn.functional.pad(drawn.words.flatten(0, 1), (1, 0), value=SOS)[:, :-1]
    ends = (hrl.manager.critic(read)[0] > 0)[:, 1:]
    assert torch.equal((goals[:, 1:] != goals[:, :-1]).any(-1), ends) and ends.any() and not ends.all()


def test_the_courses_follow_each_other_and_resume_anywhere(job, tmp_path):
    job = replace(job, settings=job.settings.model_copy(update={"epochs": 2, "checkpoint_steps": 1}))
    expected, checkpoints, seen = fit(job), CheckpointStore(Folder(tmp_path)), []
    names = ["critic_loss"] * 3 + ["loss"] * 2 + ["worker_reward"] * 3 + ["manager_reward", "worker_reward"]
    assert [next(iter(epoch)) for epoch in expected.history] == [f"train/{name}" for name in names]
    assert expected.history[2]["val/critic_F1"] > 60

    def stop_at_every_other_step(event):
        if isinstance(event, StepsDone) and (seen.append(event) or len(seen) % 2 == 0):
            raise KeyboardInterrupt

    for _ in range(40):
        try:
            resumed = fit(job, checkpoints, stop_at_every_other_step)
            break
        except KeyboardInterrupt:
            continue
    assert [epoch | {"seconds": 0} for epoch in resumed.history] == [e | {"seconds": 0} for e in expected.history]
    torch.testing.assert_close(resumed.best_weights, expected.best_weights, atol=0, rtol=0)


@pytest.mark.parametrize("name", ["hrl-flat", "poet", "pointernet", "unified-transformer"])
def test_reinforcement_raises_the_reward_of_a_half_trained_model(name, toy):
    job = toy.job(name, epochs=6, rl_epochs=20, rl_lr=0.005, rl_samples=8, patience=20)
    history = fit(replace(job, self_critical=name != "hrl-flat")).history
    assert max(epoch["val/reward"] for epoch in history[6:]) > 1.1 * max(epoch["val/reward"] for epoch in history[:6])


def test_the_ablation_without_reinforcement_is_the_warm_start(toy):
    assert MODELS["hrl-xe"].network == MODELS["hrl"].network
    plain, whole = (fit(toy.job(name, dropout=0.2, epochs=2, rl_epochs=2)).history for name in ("hrl-xe", "hrl"))
    assert len(whole) == len(plain) + 2 and whole[4]["val/loss"] == plain[4]["val/loss"]


@pytest.mark.parametrize(
    ("language", "phrases", "labels"),
    [
        ("en", ["A person", "is holding", "a cup", "in the kitchen,", "and then sits", "on a chair."], []),
        ("zh", ["这款连衣裙", "采用雪纺面料，", "领口", "带有刺绣。"], []),
        ("en", ["A well-dressed", "man waves,", "smiling."], [0, 1, 0, 1, 1]),
        ("en", ["A", "man waves."], [1, 0, 0, 1]),
    ],
)
def test_phrases(language, phrases, labels):
    text, ends = (" " if language == "en" else "").join(phrases), []
    for phrase in phrases:
        ends += [False] * (len(tokenize(phrase, language)) - 1) + [True]
    assert phrase_ends(text, language, labels) == ends
