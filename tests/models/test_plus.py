"""What poet-plus does that Poet cannot. test_models.py covers it too."""

import numpy as np
import pytest
import torch

from poet.models.generation import generate_captions, make_batch
from poet.models.plus import PoetPlus
from poet.settings import Search, Text
from poet.text.aspects import parse_aspects
from poet.text.special import SOS
from poet.text.tokenizer import Tokenizer
from tests.toy import ROWS, Toy, trained, untrained


def top_aspects_of_a_red_and_a_blue_dress(name, folder):
    toy = Toy(folder, [(2, "colour:red|colour:blue", f"A {colour} dress.") for colour in ("red", "blue")])
    model = trained(toy.job(name, epochs=40, patience=40))
    first_layer = model.filtered(make_batch(toy.features, toy.aspects, model))[0]
    return first_layer.scores.argmax(1).tolist()


def test_the_video_decides_which_aspect_ranks_first(tmp_path):
    assert top_aspects_of_a_red_and_a_blue_dress("poet-plus", tmp_path) == [0, 1]


def test_in_poet_the_video_cannot_reorder_the_aspects(tmp_path):
    red, blue = top_aspects_of_a_red_and_a_blue_dress("poet", tmp_path)
    assert red == blue


def test_it_learns_how_long_a_description_is_and_repeats_nothing(tmp_path):
    refrain = "soft and warm and light"
    toy = Toy(tmp_path, [(1, "type:top", "Top."), (1, "type:coat", f"Coat, {refrain}, {refrain}, {refrain}.")])
    model = trained(toy.job("poet-plus", epochs=80, patience=80))
    memory, _ = model.encode(make_batch(toy.features, toy.aspects, model))
    np.testing.assert_allclose(memory.encoded.log_length.exp().detach(), [3, 21], rtol=0.3)

    def count_refrains():
        _, coat = generate_captions(model, toy.tokenizer, toy.features, toy.aspects, Search())
        return coat.count(refrain)

    assert count_refrains() == 1
    model.restraints = False
    assert count_refrains() > 1


def test_its_attention_covers_frames_parts_and_aspects(tmp_path):
    toy = Toy(tmp_path, [(3, "fabric:soft cotton|type:top", "Top."), (1, "type:top", "Top.")])
    job = toy.job("poet-plus")
    model = untrained(job).eval()
    memory, state = model.encode(make_batch(toy.features, toy.aspects, model))
    focus = model.focus(memory, state, state)
    torch.testing.assert_close(focus.frames.sum((1, 2, 3)) + focus.aspects.sum((1, 2)), torch.ones(2))
    assert focus.frames.shape == (2, 1, 3, 3) and not focus.frames[1, 0, 1:].any() and focus.aspects[1, 0, 1] == 0


@pytest.mark.parametrize("piece", ["video_filter", "copying", "coverage"])
def test_each_piece_can_be_switched_off(piece, tmp_path):
    toy = Toy(tmp_path, ROWS)
    whole = untrained(toy.job("poet-plus")).eval()
    ablated = PoetPlus(whole.sizes, **{piece: False}).eval()
    ablated.load_state_dict(whole.state_dict())
    inputs = toy.examples(ablated).batch(range(len(ROWS)), ablated)
    assert ablated.loss(*inputs).isfinite() and ablated.loss(*inputs) != whole.loss(*inputs)


def test_a_longer_chinese_word_counts_as_saying_an_aspect():
    aspects = parse_aspects("材质:真丝|type:top")
    for language, text, holders in (("zh", "真丝面料，stop。", {"真丝面料"}), ("en", "Stop, 真丝面料.", set())):
        tokenizer = Tokenizer.fit([text], [aspects], language, Text())
        encoded = tokenizer.encode_aspects(aspects)
        silk, top = (set(tokenizer.tokens(forms, encoded.new_words)) for forms in encoded.word_forms)
        assert silk == {"真丝", *holders} and top == {"top"}


def test_the_order_of_the_aspects_makes_no_difference(tmp_path):
    toy = Toy(tmp_path, ROWS)
    model = untrained(toy.job("poet-plus")).eval()
    listed = toy.items[1].aspects
    both_orders = [toy.tokenizer.encode_aspects(aspects) for aspects in (listed, listed[::-1])]
    first, second = model(make_batch([toy.features[1]] * 2, both_orders, model), torch.tensor([[SOS, 5, 6]] * 2))
    torch.testing.assert_close(first, second, atol=1e-4, rtol=1e-4)
