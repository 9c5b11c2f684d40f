"""poet-writer, from a tiny language model to guarded captions."""

import pytest
import torch

from poet import Wishes
from poet.inference.captioner import CaptionRequest
from poet.text.aspects import parse_aspects
from tests.language_models import ROWS, TEXTS, captioner_of, untrained_llama

DRESS = "name:Cove|type:dress|material:cotton"
SCARF = (0, "name:Alda|type:scarf", "Alda scarf in cotton with long fringes.")


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    torch.manual_seed(0)
    options = {"pretrained": str(untrained_llama(tmp_path_factory.mktemp("llama"))), "rank": 32, "examples": 0}
    folder = tmp_path_factory.mktemp("writer")
    return captioner_of(
        folder, "poet-writer", [*ROWS, SCARF], options=options, epochs=60, patience=60, batch_size=6, lr=0.01
    )


def product_of(writer, aspects, wishes):
    request = CaptionRequest([], parse_aspects(aspects), wishes)
    return writer._look_up(request, writer.extract_features([request])[0])


def test_it_writes_the_shops_text_with_its_bullets(writer):
    (caption,) = writer.describe(None, DRESS)
    assert caption.text == TEXTS["dress"].format(name="Cove")
    assert caption.needs_review  # as no picture was seen


def test_a_batch_gives_each_product_its_own_caption(writer):
    requests = [CaptionRequest([], parse_aspects(aspects)) for _, aspects, _ in ROWS]
    assert [result.best for result in writer.caption_batch(requests)] == [text for *_, text in ROWS]


def test_a_material_that_the_aspects_lack_is_written_only_without_the_guard(writer):
    _, aspects, text = SCARF
    assert writer.caption(None, aspects, guard=False) == text
    guarded = writer.caption(None, aspects)
    assert guarded.startswith("Alda scarf") and "cotton" not in guarded


def test_the_bullets_after_a_dead_end_are_still_written(writer):
    product = product_of(writer, DRESS, Wishes(banned=["side"]))
    (drafts,) = writer.draft([product])
    assert "Cove dress in cotton with long sleeves.\n- Round neck" in [
        writer.guarded(draft, product.request) for draft in drafts
    ]


def test_bans_and_limits_hold(writer):
    assert "sleeves" not in writer.caption(None, DRESS, banned=["sleeves"])
    assert writer.caption(None, DRESS, max_length=45) == "Cove dress in cotton with long sleeves."


@pytest.mark.parametrize(
    ("text", "finished", "is_allowed"),
    [
        ("Zephyr dress", True, True),
        ("Zep", False, True),
        ("Zephir", False, False),  # a misspelled name
        ("Zephyr dress with a hood", True, False),  # which no neighbour has
        ("Zephyr dress with a 1", False, True),  # of 120
        ("Zephyr dress with a 1 ", False, False),
        ("Zephyr dress in cotton", False, False),
    ],
)
def test_steering_allows_only_what_has_a_source(writer, text, finished, is_allowed):
    product = product_of(writer, "name:Zephyr|type:dress|length:120 cm", Wishes())
    assert writer._steering(product)(text, finished) == is_allowed


def test_aspects_past_the_prompts_room_are_named(writer):
    sizes = "size:" + "XL " * 150 + "S"
    assert writer.unused_aspects(parse_aspects(f"{DRESS}|{sizes}")) == [sizes]
