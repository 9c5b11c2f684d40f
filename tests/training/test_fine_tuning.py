"""Fine-tuning a model from the hub: what it reads, resuming, and starting from another."""

from dataclasses import replace

import pytest
import torch
from PIL import Image

from benchmarks.untrained import untrained_qwen
from poet import PoetError
from poet.catalog.items import save_items
from poet.inference.loading import load_captioner
from poet.models.language_model import LanguageModel
from poet.settings import Cluster
from poet.training.checkpoint import CheckpointStore
from poet.training.events import EpochDone
from poet.training.fine_tuning import Adapters, ReplyBatch, lora_config
from poet.utils.storage import Folder, StagedPath
from poet.vision.spec import NO_EXTRACTOR
from tests.language_models import ROWS, captioner_of, job_of, untrained_llama
from tests.support import ROOT
from tests.toy import Toy, fit, save_trained


@pytest.fixture
def options(tmp_path):
    return {"pretrained": str(untrained_llama(tmp_path / "llama")), "rank": 2}


@pytest.fixture
def job(tmp_path, options):
    return job_of(Toy(tmp_path, ROWS), "poet-writer", options, epochs=3, batch_size=4)


def test_a_prompt_shows_a_neighbour_in_the_products_terms_and_never_its_own_text(tmp_path, options):
    rows = [(0, "name:Alda|type:lamp", "Alda is round."), (0, "name:Brio|type:lamp", "Brio is tall.")]
    first, _ = job_of(Toy(tmp_path, rows), "poet-writer", options).make_trainer().pairs("train")
    assert first.prompt == "Similar: Alda is tall.\nProduct: name:Alda; type:lamp\nDescription:"
    assert first.reply == "Alda is round."


def test_an_interrupted_run_ends_with_the_same_adapters(job, tmp_path):
    def interrupt(event):
        if isinstance(event, EpochDone) and event.epoch == 2:
            raise KeyboardInterrupt

    checkpoints = CheckpointStore(Folder(tmp_path / "checkpoints"))
    with pytest.raises(KeyboardInterrupt):
        fit(job, checkpoints, interrupt)
    events = []
    resumed = fit(job, checkpoints, events.append)
    assert [event.epoch for event in events if isinstance(event, EpochDone)] == [3]
    torch.testing.assert_close(resumed.best_weights, fit(job).best_weights)
    assert sum(map(torch.numel, resumed.best_weights.values())) < resumed.parameters / 10


@pytest.mark.slow
def test_two_ray_train_workers_learn_what_one_does(job, tmp_path, monkeypatch):
    from poet.cluster.training import train_on_cluster

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    shared = replace(job, settings=job.settings.model_copy(update={"workers": 2}))
    together = train_on_cluster(shared, CheckpointStore(Folder(tmp_path / "checkpoints")), lambda _: None, Cluster())
    torch.testing.assert_close(together.best_weights, fit(job).best_weights, atol=1e-3, rtol=1e-2)


def test_training_starts_from_another_writer(job, tmp_path, options):
    (tmp_path / "first").mkdir()
    first = captioner_of(tmp_path / "first", "poet-writer", options=options, epochs=8, batch_size=4)
    continued = replace(job, start_from=StagedPath(first.folder))
    assert continued.make_trainer().uses_start_model()
    assert fit(continued).history[0]["train/loss"] < fit(job).history[-1]["train/loss"]


def test_a_missing_extra_gives_its_command(job, monkeypatch):
    monkeypatch.setattr("poet.training.fine_tuning.find_spec", lambda _: None)
    with pytest.raises(PoetError, match=r"pip install '.\[writer\]'"):
        job.make_trainer().check()


@pytest.mark.parametrize("kind", ["qwen2_vl", "qwen3_vl"])
def test_a_vision_language_model_learns_what_only_the_pictures_show(kind, tmp_path):
    toy = Toy(tmp_path, [(0, "", "Red"), (0, "", "Blue")])
    for item in [*toy.items, *toy.val]:
        item.media = [f"{item.descriptions[0]}.png"]
        Image.new("RGB", (56, 56), item.descriptions[0]).save(tmp_path / item.media[0])
    save_items(tmp_path / "items.jsonl", [*toy.items, *toy.val])
    options = {"pretrained": str(untrained_qwen(kind, tmp_path / "qwen")), "size": 56}
    job = replace(job_of(toy, "vlm", options, epochs=25, patience=25, lr=0.01), media_folder=tmp_path)

    NO_EXTRACTOR.save(tmp_path / "extractor")
    save_trained(job, fit(job), tmp_path / "model", tmp_path / "extractor")
    captioner = load_captioner(tmp_path / "model")
    assert [captioner.caption(tmp_path / name, guard=False) for name in ("Red.png", "Blue.png")] == ["Red", "Blue"]


def test_the_loss_and_its_gradients_are_those_of_plain_peft(options):
    from peft import get_peft_model

    ours, plain = (LanguageModel(options["pretrained"], torch.device("cpu"), torch.float32) for _ in range(2))
    adapters = Adapters(ours.network, 2, None)
    adapted = get_peft_model(plain.network, lora_config(2))
    weights = [weight for weight in adapted.parameters() if weight.requires_grad]
    for our_weight, weight in zip(adapters.weights, weights, strict=True):
        our_weight.data.copy_(weight.data.normal_(std=0.1))  # half of them start at zero

    batch = ReplyBatch(*ours.training_inputs(["dress", "Alda lamp with"], ["in cotton with long sleeves", "a shade"]))
    labels = batch.inputs["input_ids"].clone()
    for row, length in zip(labels, batch.reply_lengths, strict=True):
        row[:-length] = -100
    expected = adapted(**batch.inputs, labels=labels).loss
    total, (_, tokens) = adapters.reply_loss(batch)
    loss = total / tokens
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(
        torch.autograd.grad(loss, list(adapters.weights)), torch.autograd.grad(expected, weights)
    )
