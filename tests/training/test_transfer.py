"""Training that starts from another model's weights."""

from dataclasses import asdict, replace

import pytest
import torch

from poet.settings import Model
from poet.text.terms import canonical_key
from poet.training.job import TrainingResult
from poet.training.transfer import match
from poet.utils.storage import StagedPath
from tests.toy import ROWS, Toy, fit, untrained

OTHER_ROWS = [  # fewer frames, other spellings of the keys, and some new words
    (2, "Color:red|category:dress", "Red velvet dress."),
    (3, "颜色:blue|occasion:party", "Blue top with sequins."),
]


@pytest.fixture
def old(tmp_path_factory):
    return Toy(tmp_path_factory.mktemp("old"), ROWS)


@pytest.fixture
def new(tmp_path_factory):
    return Toy(tmp_path_factory.mktemp("new"), OTHER_ROWS)


def save(job, weights=None):
    """Save a model beside its data, and return its weights and its folder. By default it is trained first."""
    trainer = job.make_trainer()
    result = fit(job) if weights is None else TrainingResult(weights, details={"sizes": asdict(trainer.sizes)})
    folder = job.features.path
    trainer.complete_folder(result, folder, "old", synthetic=False)
    return result.best_weights, StagedPath(folder)


def test_rows_follow_their_words_aspects_and_keys_and_the_old_shops_examples_stay_behind(old, new):
    before, folder = save(old.job("poet-plus", epochs=1))
    after = fit(replace(new.job("poet-plus", epochs=1, lr=1e-12), start_from=folder)).best_weights

    def is_carried(weight, vocabulary, new_entry, old_entry):
        new_row = after[weight][getattr(new.tokenizer, vocabulary).index(new_entry)]
        return torch.allclose(new_row, before[weight][getattr(old.tokenizer, vocabulary).index(old_entry)], atol=1e-6)

    assert is_carried("words", "words", "dress", "dress")
    assert is_carried("word_bias", "words", "top", "top")
    assert is_carried("encoder.key.weight", "aspect_keys", "color", "colour")
    assert is_carried("encoder.key.weight", "aspect_keys", "颜色", "colour")
    assert is_carried("encoder.aspect.weight", "aspects", "category:dress", "type:dress")
    assert not any(is_carried("words", "words", "velvet", word) for word in old.tokenizer.words)
    assert torch.allclose(after["encoder.frame_order"], before["encoder.frame_order"][:3], atol=1e-6)
    assert torch.allclose(after["join.weight"], before["join.weight"], atol=1e-6)
    assert torch.equal(after["scaler.mean"], before["scaler.mean"])
    assert len(after["ngram_memory.captions"]) == len(OTHER_ROWS)


@pytest.mark.parametrize("name", ["poet", "poet-pointer", "aa-hrne", "unified-transformer", "hrl"])
def test_every_weight_of_a_network_is_reached(name, old, new):
    weights = {key: torch.full_like(weight, 7) for key, weight in untrained(old.job(name)).state_dict().items()}
    _, folder = save(old.job(name), weights)
    trainer = replace(new.job(name), start_from=folder).make_trainer()
    model = trainer.build_model()
    trainer.transfer.load_into(model)
    assert all((weight.flatten()[0] == 7) for weight in model.state_dict().values())


def test_another_network_takes_nothing(old, new):
    _, folder = save(old.job("poet"), untrained(old.job("poet")).state_dict())
    job = replace(new.job("poet"), start_from=folder)
    one_layer = replace(job.spec, options=job.spec.options | {"layers": 1})
    others = [replace(job, spec=one_layer), replace(job, model_settings=Model(width=16))]
    others += [replace(new.job(name), start_from=folder) for name in ("poet-plus", "poet-gcn", "nearest")]
    assert job.make_trainer().uses_start_model()
    assert not any(other.make_trainer().uses_start_model() for other in others)


def test_the_same_spelling_wins_over_a_commoner_one_of_the_same_meaning():
    assert match(["color", "colours", "fit"], ["colour", "color"], canonical_key) == ([0, 1], [1, 0])
