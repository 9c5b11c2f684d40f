"""The training loop: resuming, stopping early, choosing the best epoch, and diverging."""

import pytest
import torch

from poet.catalog.items import save_items
from poet.errors import PoetError
from poet.training.checkpoint import CheckpointStore
from poet.training.events import EpochDone
from poet.utils.storage import Folder
from tests.toy import ROWS, Toy, fit, untrained


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path, ROWS)


def test_a_resumed_run_ends_with_the_weights_of_an_undisturbed_one(toy, tmp_path):
    job = toy.job(dropout=0.3, feature_dropout=0.2, epochs=5, batch_size=3)
    checkpoints = CheckpointStore(Folder(tmp_path))
    epochs = []

    def interrupt_once(event):
        if isinstance(event, EpochDone):
            epochs.append(event.epoch)
            if event.epoch == 2:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(job, checkpoints, interrupt_once)
    resumed = fit(job, checkpoints, interrupt_once)
    assert epochs == [1, 2, 3, 4, 5] and resumed.best_epoch > 2
    torch.testing.assert_close(resumed.best_weights, fit(job).best_weights, atol=0, rtol=0)


def test_training_stops_early_and_keeps_the_best_epoch(toy, tmp_path):
    for item, other in zip(toy.val, toy.texts[::-1], strict=True):
        item.descriptions = [other]  # so that fitting the training split soon stops helping
    save_items(tmp_path / "items.jsonl", toy.items + toy.val)
    job = toy.job(epochs=200, patience=3)
    result = fit(job)
    losses = [epoch["val/loss"] for epoch in result.history]
    assert len(losses) == result.best_epoch + 3 and min(losses) == losses[result.best_epoch - 1]

    model = untrained(job).eval()
    model.load_state_dict(result.best_weights)
    toy.items = toy.val
    val = toy.examples(model)
    loss = model.loss(*val.batch(range(len(ROWS)), model)).item() / val.lengths.sum()
    assert loss == pytest.approx(min(losses), rel=1e-4)


def test_with_enough_validation_items_cider_selects(tmp_path):
    result = fit(Toy(tmp_path, ROWS * 3).job(epochs=12))
    ciders = [epoch["val/CIDEr"] for epoch in result.history]
    assert ciders[result.best_epoch - 1] == max(ciders) > ciders[0]


def test_divergence_is_an_error_that_names_the_setting(toy):
    with pytest.raises(PoetError, match=r"train\.lr"):
        fit(toy.job(lr=1e30, batch_size=2))
