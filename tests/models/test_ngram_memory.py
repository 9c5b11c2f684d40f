"""The memory of training products that steers poet-plus's search."""

import pytest
import torch

from poet.models import ngram_memory, plus
from poet.models.generation import GREEDY, generate_captions, make_batch
from poet.models.kernels.cuda_graphs import addresses
from poet.models.ngram_memory import ASPECT_SHARPNESS, MAX_ORDER, RIDGE, SMOOTHING, VIDEO_SHARPNESS
from poet.models.plus import PoetPlus
from poet.text.special import PAD, SOS
from poet.training import validation
from tests.toy import ROWS, Toy, fit, untrained


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return Toy(tmp_path_factory.mktemp("toy"), ROWS)


def remembering(toy, indices):
    """Return an untrained model that has memorised these rows."""
    model = untrained(toy.job("poet-plus")).eval()
    model.memorise([toy.examples(model).batch([index], model) for index in indices])
    return model


def ngrams_ending(words):
    padded = [SOS] * MAX_ORDER + words
    return [tuple(padded[-order:]) for order in range(1, MAX_ORDER + 1)]


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_the_scores_are_those_of_a_plain_kernel_regression(toy, as_on_a_gpu, monkeypatch):
    if as_on_a_gpu:
        monkeypatch.setattr(ngram_memory, "_add_for_stored_ngrams", ngram_memory._add_for_every_word)
    stored = 5
    model = remembering(toy, range(stored))
    batch, captions = toy.examples(model).batch(range(len(ROWS)), model)

    videos = torch.stack([frames[mask].mean(0) for frames, mask in zip(batch.frames, batch.frame_mask, strict=True)])
    aspects = torch.zeros(len(ROWS), model.sizes.aspects).scatter_(1, batch.aspects, 1)[:, PAD + 1 :]
    video_cosines, aspect_cosines = (torch.cosine_similarity(x[:, None], x[:stored], -1) for x in (videos, aspects))
    kernel = (VIDEO_SHARPNESS * (video_cosines - 1) + ASPECT_SHARPNESS * (aspect_cosines - 1)).exp()
    weights = kernel @ (kernel[:stored] + RIDGE * torch.eye(stored)).inverse()
    texts = [row[row > SOS].tolist() for row in captions[:stored]]
    held = [{ngram for end in range(len(text)) for ngram in ngrams_ending(text[: end + 1])} for text in texts]

    def log_ratios(ngram):
        holds = torch.tensor([ngram in ngrams for ngrams in held]).float()
        probabilities = (holds.mean() + weights @ (holds - holds.mean())).clamp(0, 1)
        return ((probabilities + SMOOTHING) / (holds.mean() + SMOOTHING)).log()

    evidence = model.ngram_memory.over(batch)
    for length in (1, 2, 4):
        prefixes = captions[:, :length]
        scores = evidence(prefixes.expand(len(ROWS), -1, -1))  # every item with every prefix
        for beam, prefix in enumerate(prefixes.tolist()):
            expected = [sum(map(log_ratios, ngrams_ending([*prefix, word]))) for word in range(model.sizes.words)]
            torch.testing.assert_close(scores[:, beam], torch.stack(expected, 1), atol=0.01, rtol=0)


def test_a_graph_of_the_search_is_not_replayed_on_other_contents(toy):
    model = remembering(toy, range(3))
    before = model.fixed_tensors()
    assert addresses(model.fixed_tensors()) == addresses(before)
    model.memorise([toy.examples(model).batch([3, 4, 5], model)])
    assert addresses(model.fixed_tensors()) != addresses(before)


def test_it_chooses_where_the_decoder_has_no_preference(toy):
    model = remembering(toy, range(len(ROWS)))
    model.words.data.zero_()
    model.copies = False
    captions = generate_captions(model, toy.tokenizer, toy.features, toy.aspects, GREEDY)
    assert [caption.split()[:2] for caption in captions[2:4]] == [["Green", "skirt"], ["Short", "dress"]]


def test_training_fills_it_from_all_over_the_split_up_to_its_capacity(toy, monkeypatch):
    monkeypatch.setattr(plus, "CAPACITY", 3)
    captions = fit(toy.job("poet-plus", epochs=1)).best_weights["ngram_memory.captions"]
    assert [toy.tokenizer.decode(ids[1:]) for ids in captions.tolist()] == toy.texts[:6:2]


@pytest.mark.parametrize(("cider_with_it", "is_kept"), [(51, True), (50, False), (49, False)])
def test_training_keeps_it_only_if_it_raises_the_validation_cider(toy, monkeypatch, cider_with_it, is_kept):
    def cider(validator, search):
        return 50 if validator.loader.model.ngram_memory.is_empty else cider_with_it

    monkeypatch.setattr(validation, "MIN_ITEMS_FOR_CIDER", len(ROWS))
    monkeypatch.setattr(validation.Validator, "cider", cider)
    captions = fit(toy.job("poet-plus", epochs=1)).best_weights["ngram_memory.captions"]
    assert len(captions) == (len(ROWS) if is_kept else 0)


def test_it_can_be_switched_off(toy):
    job = toy.job("poet-plus", epochs=1)
    job.spec.options["ngram_memory"] = False
    assert not fit(job).best_weights["ngram_memory.captions"].numel()


def test_loading_replaces_it_and_weights_without_one_leave_it_empty(toy):
    model = remembering(toy, range(3))
    other = remembering(toy, range(3, 7))
    batch = make_batch(toy.features, toy.aspects, model)
    start = torch.full((len(ROWS), 1, 1), SOS)
    before = model.ngram_memory.over(batch)(start)

    model.load_state_dict(other.state_dict())
    after = model.ngram_memory.over(batch)(start)
    assert torch.equal(after, other.ngram_memory.over(batch)(start))
    assert not torch.equal(after, before)

    weights = PoetPlus(model.sizes).state_dict()
    model.load_state_dict({name: tensor for name, tensor in weights.items() if not name.startswith("ngram_memory.")})
    memory, _ = model.encode(batch)
    assert memory.evidence is None
