"""What must hold for every model in the registry."""

import re
from dataclasses import replace

import pytest
import torch

from poet.errors import PoetError
from poet.inference.loading import load_captioner
from poet.models.config import ModelConfig, save_model
from poet.models.generation import GREEDY, generate_captions, make_batch
from poet.models.registry import MODELS, ModelSpec
from poet.models.search import beam_search
from poet.settings import Search, Variant
from poet.text.aspects import parse_aspects
from poet.text.special import EOS, PAD, SOS, UNK
from poet.utils.devices import autocast
from tests.support import ROOT
from tests.toy import ROWS, Toy, trained


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return Toy(tmp_path_factory.mktemp("toy"), ROWS)


@pytest.fixture(scope="module", params=MODELS)
def job(request, toy):
    return toy.job(request.param, epochs=60, patience=60)


@pytest.fixture(scope="module")
def model(job):
    return trained(job)


def everything(toy, model):
    return toy.examples(model).batch(range(len(ROWS)), model)


def test_overfits_a_tiny_set(toy, model):
    aspects = toy.aspects
    assert generate_captions(model, toy.tokenizer, toy.features, aspects, Search(beams=3), "float32") == toy.texts


def test_padding_and_batch_neighbours_change_nothing(toy, model):
    batch, captions = everything(toy, model)
    together = model(batch, captions)
    for i in range(len(ROWS)):  # among them are an item of one frame and one without aspects
        alone = model(*toy.examples(model).batch([i], model))[0]
        torch.testing.assert_close(together[i, : len(alone), : alone.size(1)], alone, atol=1e-4, rtol=1e-4)


def test_stepwise_decoding_equals_teacher_forcing(toy, model):
    batch, captions = everything(toy, model)
    memory, state = model.encode(batch)
    for position, expected in enumerate(model(batch, captions).unbind(1)):
        output, state = model.step(memory, state, model.embed(captions[:, position, None]))
        torch.testing.assert_close(model.predict(memory, output)[:, 0], expected, atol=1e-4, rtol=1e-4)


def test_one_beam_is_greedy(toy, model):
    batch, _ = everything(toy, model)
    batch = batch._replace(frames=torch.randn_like(batch.frames), parts=torch.randn_like(batch.parts))
    words = torch.full((len(ROWS), 1), SOS)
    for length in range(8):
        logits = model(batch, words)[:, -1].detach()
        logits[:, [PAD, SOS, UNK] + [EOS] * (not length)] = -torch.inf
        words = torch.cat([words, logits.argmax(-1, keepdim=True).masked_fill((words == EOS).any(1, True), PAD)], 1)
    found = beam_search(model, batch, max_words=8, beams=1)[:, :8]
    assert torch.equal(found, words[:, 1 : 1 + found.size(1)])


def test_a_saved_model_writes_the_same(toy, job, model, tmp_path):
    (tmp_path / "no-extractor").mkdir()
    config = ModelConfig(job.spec, job.make_trainer().sizes, "toy", False, Search())
    save_model(tmp_path / "model", config, model.state_dict(), toy.tokenizer, tmp_path / "no-extractor")
    loaded = load_captioner(tmp_path / "model", "cpu")
    batch, captions = everything(toy, model)
    assert torch.equal(loaded.model(batch, captions), model(batch, captions))
    assert loaded.write(toy.features, [item.aspects for item in toy.items]) == toy.texts


def test_one_frame_and_no_aspects_give_a_caption(toy, model):
    (caption,) = generate_captions(
        model, toy.tokenizer, [toy.features[0][:1]], [toy.tokenizer.encode_aspects([])], GREEDY
    )
    assert caption


def test_a_longer_video_than_any_in_training_is_thinned_evenly(toy, model):
    aspects = toy.aspects[:1]
    long, short = (make_batch([toy.features[0].repeat(n, 0)], aspects, model) for n in (3, 1))
    assert torch.equal(long.frames, short.frames)


@pytest.mark.parametrize("precision", ["float32", "bf16"])
def test_every_parameter_learns(toy, job, precision):
    model = job.make_trainer().build_model()
    if not model.learns:
        pytest.skip("it has no parameters")
    with autocast(model.device, precision):
        loss = model.loss(*everything(toy, model), smoothing=0.1)
    loss.backward()
    idle = [name for name, p in model.named_parameters() if p.grad is None or not p.grad.isfinite().all()]
    assert [name for name in idle if not re.search(r"\b(critic|baseline)\b", name)] == []  # those have their own phases


@pytest.mark.parametrize("name", ["poet-plus", "pointernet", "poet-pointer", "poet-pointer-no-kl"])
def test_pointers_copy_words_that_the_vocabulary_lacks(name, tmp_path):
    rows = [(1, f"type:dress|brand:Brand{i}", f"A dress by Brand{i}.") for i in range(12)]
    toy = Toy(tmp_path, rows, min_count=2)
    model = trained(toy.job(name, epochs=40, patience=40))
    aspects = [toy.tokenizer.encode_aspects(parse_aspects("brand:Zorvane|type:dress"))]
    assert generate_captions(model, toy.tokenizer, toy.features[:1], aspects, Search()) == ["A dress by Zorvane."]


def test_only_the_ablation_without_aspects_ignores_them(toy, job):
    model = job.make_trainer().build_model().eval()
    if not model.learns:
        model = trained(job)
    batch, captions = everything(toy, model)
    batch = batch._replace(frames=torch.zeros_like(batch.frames))
    swapped = batch._replace(**{name: getattr(batch, name).roll(1, 0) for name in batch._fields[3:]})
    assert torch.equal(model(batch, captions), model(swapped, captions)) == (job.spec.name == "poet-no-kl")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"base": "poet", "layer": 3}, "models.mine.layer: no such setting"),
        ({"base": "poet", "layers": 0}, "models.mine.layers: Input should be greater than 0"),
        ({"base": "peot"}, "models.mine.base: 'peot' is neither"),
        ({"base": "gone.py:Mine"}, "models.mine.base: there is no file gone.py"),
    ],
)
def test_a_wrong_model_setting_is_named(entry, message, tmp_path):
    with pytest.raises(PoetError, match=message):
        ModelSpec.from_settings("mine", Variant(**entry), tmp_path).completed()


def test_the_manuals_own_model_learns(tmp_path):
    (tmp_path / "my_model.py").write_text(
        re.search(r"```python\n(.*?)```", (ROOT / "docs/models.md").read_text(), re.S)[1]
    )
    toy = Toy(tmp_path, ROWS)
    spec = ModelSpec.from_settings("mine", Variant(base="my_model.py:Mine", boost=2), tmp_path).completed()
    model = trained(replace(toy.job(epochs=80, patience=80), spec=spec))
    assert generate_captions(model, toy.tokenizer, toy.features, toy.aspects, Search()) == toy.texts
