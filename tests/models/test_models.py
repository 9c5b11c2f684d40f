"""What must hold for every model in the registry."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from poet.inference.loading import load_captioner
from poet.models import ngram_memory, search
from poet.models.generation import GREEDY, generate_captions, make_batch
from poet.models.interface import pad_to_multiple
from poet.models.kernels.linear import fixed_weights
from poet.models.registry import MODELS
from poet.models.search import beam_search
from poet.settings import Search
from poet.text.aspects import parse_aspects
from poet.text.special import EOS, PAD, SOS, UNK
from poet.training.job import TrainingResult
from poet.utils.devices import PolledFlag, autocast
from tests.toy import ROWS, Toy, save_trained, trained, untrained

# The hierarchical captioner trains these by other objectives, which tests/training/test_hierarchical.py covers.
NOT_TRAINED_BY_CROSS_ENTROPY = {
    "hrl": ("baseline.", "manager.baseline.", "manager.critic."),
    "hrl-xe": ("baseline.", "manager.baseline.", "manager.critic."),
    "hrl-flat": ("baseline.",),
}

NETWORKS = [name for name, entry in MODELS.items() if entry.network]


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return Toy(tmp_path_factory.mktemp("toy"), ROWS)


@pytest.fixture(scope="module", params=NETWORKS)
def job(request, toy):
    return toy.job(request.param, epochs=60, patience=60)


@pytest.fixture(scope="module")
def model(job):
    return trained(job)


def whole_split(toy, model):
    return toy.examples(model).batch(range(len(ROWS)), model)


def test_overfits_a_tiny_set(toy, model):
    assert generate_captions(model, toy.tokenizer, toy.features, toy.aspects, Search(beams=3), "float32") == toy.texts


def test_padding_and_batch_neighbours_change_nothing(toy, model):
    batch, captions = whole_split(toy, model)
    together = model(batch, captions)
    for i in range(len(ROWS)):  # among them are an item of one frame and one without aspects
        alone = model(*toy.examples(model).batch([i], model))[0]
        torch.testing.assert_close(together[i, : len(alone), : alone.size(1)], alone, atol=1e-4, rtol=1e-4)


def test_padding_to_the_shapes_of_cuda_graphs_changes_no_loss(toy, model):
    batch, captions = toy.examples(model).batch([2, 3, 5], model)
    padded = batch.bucketed(model.sizes.frames)
    assert all(longer.size(1) > given.size(1) for longer, given in zip(padded, batch, strict=True))
    torch.testing.assert_close(model.loss(padded, pad_to_multiple(captions, 16)), model.loss(batch, captions))


class HostReads(TorchDispatchMode):
    """Collects the operators whose result or shape Python must wait for. A CUDA graph can hold none."""

    def __init__(self):
        super().__init__()
        self.found = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        is_indexing = operator in (torch.ops.aten.index.Tensor, torch.ops.aten.index_put_.default)
        if is_indexing:
            if any(index is not None and index.dtype == torch.bool for index in args[1]):
                self.found.add(operator)
        elif {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags):
            self.found.add(operator)
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("name", [name for name in NETWORKS if name != "nearest"])
def test_training_and_search_read_no_value_on_the_host(name, toy, monkeypatch):
    monkeypatch.setattr(ngram_memory, "_add_for_stored_ngrams", ngram_memory._add_for_every_word)  # as on a GPU
    model = untrained(toy.job(name))
    batch, captions = whole_split(toy, model)
    if model.examples_kept:
        model.memorise([(batch, captions)])
    model.fixed_tensors()  # which a graph's key asks for before the capture
    with HostReads() as reads:
        model.loss(batch, captions, smoothing=0.1).backward()
        with fixed_weights():
            search._search(model.eval(), batch, max_words=5, beams=3, length_penalty=1, stops_early=False)
        assert not reads.found
        beam_search(model, batch, max_words=5)  # which asks whether all captions have ended
        assert reads.found


def test_hearing_late_that_all_captions_have_ended_changes_nothing(toy, model, monkeypatch):
    batch, _ = whole_split(toy, model)
    expected = search.ranked_beam_search(model, batch, max_words=20, beams=1, length_penalty=1)
    assert expected[0].size(-1) < 20
    monkeypatch.setattr(PolledFlag, "poll", lambda *_: False)
    found = search.ranked_beam_search(model, batch, max_words=20, beams=1, length_penalty=1)
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


def test_stepwise_decoding_equals_teacher_forcing(toy, model):
    batch, captions = whole_split(toy, model)
    memory, state = model.encode(batch)
    for position, expected in enumerate(model(batch, captions).unbind(1)):
        output, state = model.step(memory, state, model.embed(captions[:, position, None]))
        torch.testing.assert_close(model.predict(memory, output)[:, 0], expected, atol=1e-4, rtol=1e-4)


def test_one_beam_is_greedy(toy, model):
    batch, _ = whole_split(toy, model)
    batch = batch._replace(frames=torch.randn_like(batch.frames), parts=torch.randn_like(batch.parts))
    words = torch.full((len(ROWS), 1), SOS)
    memory, _ = model.encode(batch)
    for length in range(8):
        logits = model(batch, words)[:, -1].detach()
        model.restrain(memory, words[:, None], logits[:, None])
        logits[:, [PAD, SOS, UNK]] = -torch.inf
        if length == 0:
            logits[:, EOS] = -torch.inf
        has_ended = (words == EOS).any(1, keepdim=True)
        words = torch.cat([words, logits.argmax(-1, keepdim=True).masked_fill(has_ended, PAD)], 1)
    found = beam_search(model, batch, max_words=8, beams=1)[:, :8]
    assert torch.equal(found, words[:, 1 : 1 + found.size(1)])


def test_a_saved_model_writes_the_same(toy, job, model, tmp_path):
    no_extractor = tmp_path / "no-extractor"
    no_extractor.mkdir()
    result = TrainingResult(model.state_dict(), details={"sizes": vars(model.sizes)})
    save_trained(job, result, tmp_path / "model", no_extractor)

    loaded = load_captioner(tmp_path / "model")
    loaded.model.cpu()
    batch, captions = whole_split(toy, model)
    assert torch.equal(loaded.model(batch, captions), model(batch, captions))
    aspects = [loaded.tokenizer.encode_aspects(item.aspects) for item in toy.items]
    assert (
        generate_captions(loaded.model, loaded.tokenizer, toy.features, aspects, loaded.search, "float32") == toy.texts
    )


def test_one_frame_and_no_aspects_give_a_caption(toy, model):
    one_frame = toy.features[0][:1]
    no_aspects = toy.tokenizer.encode_aspects([])
    (caption,) = generate_captions(model, toy.tokenizer, [one_frame], [no_aspects], GREEDY)
    assert caption


def test_a_longer_video_than_any_in_training_is_thinned_evenly(toy, model):
    aspects = toy.aspects[:1]
    long, short = (make_batch([toy.features[0].repeat(n, 0)], aspects, model) for n in (3, 1))
    assert torch.equal(long.frames, short.frames)


@pytest.mark.parametrize("precision", ["float32", "bf16", "float16"])
@pytest.mark.parametrize("name", [name for name in NETWORKS if name != "nearest"])
def test_every_parameter_gets_a_finite_gradient_that_is_not_zero(name, precision, tmp_path):
    # Attention over the aspects learns only if several pass the filter, and HRNE's upper level needs several chunks.
    many_aspects = "|".join(["fabric:soft wool", *(f"size:{size}" for size in range(30, 40))])
    toy = Toy(tmp_path, [(4, many_aspects, "Long blue skirt in soft wool."), *ROWS[1:]])
    model = untrained(toy.job(name))
    with autocast(model.device, precision):
        loss = model.loss(*whole_split(toy, model), smoothing=0.1)
    loss.backward()

    gradients = {key: parameter.grad for key, parameter in model.named_parameters()}
    idle = {key for key, gradient in gradients.items() if gradient is None or not gradient.any()}
    assert idle == {key for key in gradients if key.startswith(NOT_TRAINED_BY_CROSS_ENTROPY.get(name, ()))}
    assert gradients.keys() > idle
    assert all(gradients[key].isfinite().all() for key in gradients.keys() - idle)


def test_the_look_up_has_nothing_to_learn(toy):
    model = untrained(toy.job("nearest"))
    assert not model.learns
    assert list(model.parameters()) == []


@pytest.mark.parametrize("name", ["poet-plus", "pointernet", "poet-pointer", "poet-pointer-no-kl"])
def test_pointers_copy_words_that_the_vocabulary_lacks(name, tmp_path):
    rows = [(1, f"type:dress|brand:Brand{i}", f"A dress by Brand{i}.") for i in range(12)]
    toy = Toy(tmp_path, rows, min_count=2)
    model = trained(toy.job(name, epochs=40, patience=40))
    aspects = [toy.tokenizer.encode_aspects(parse_aspects("brand:Zorvane|type:dress"))]
    assert generate_captions(model, toy.tokenizer, toy.features[:1], aspects, Search()) == ["A dress by Zorvane."]


def test_only_the_ablation_without_aspects_ignores_them(toy, job):
    model = untrained(job).eval()
    if not model.learns:
        model = trained(job)
    batch, captions = whole_split(toy, model)
    batch = batch._replace(frames=torch.zeros_like(batch.frames))
    aspect_fields = [name for name in batch._fields if name.startswith("aspect")]
    swapped = batch._replace(**{name: getattr(batch, name).roll(1, 0) for name in aspect_fields})
    assert torch.equal(model(batch, captions), model(swapped, captions)) == (job.spec.name == "poet-no-kl")
