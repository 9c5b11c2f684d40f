"""A model that was trained on media captions a product that has none."""

import pytest
from PIL import Image

from benchmarks.untrained import untrained_qwen
from poet import Captioner, PoetError, Wishes
from poet.details.caption import Reason
from poet.inference.view import ExplanationView

ASPECTS = "类型:连衣裙|材质:真丝"


def test_it_is_marked_and_changes_nothing_for_its_neighbour_in_a_batch(checked_model, small_shop):
    captioner = Captioner.load(checked_model)
    bare = captioner.make_request(None, ASPECTS)
    shown = captioner.make_request(small_shop / "videos/00001.mp4", ASPECTS)
    first, second = captioner.caption_batch([bare, shown])

    assert "真丝" in first.best
    assert [doubt.reason for doubt in first.checked[0].doubts] == [Reason.NO_MEDIA.in_language("zh")]
    assert [first.checked, second.checked] == [captioner.generate_one(request).checked for request in (bare, shown)]
    view = ExplanationView.of(bare, first, captioner.explain(bare, first))
    assert (view.frames, view.aspects[1].text, view.candidates[0].uses[1]) == ([], "材质:真丝", "whole")
    with pytest.raises(PoetError, match="no media to tag"):
        captioner.tag(None, ASPECTS)


def test_a_hub_model_drafts_from_the_aspects(tmp_path, monkeypatch):
    monkeypatch.setattr("poet.models.vision_language.MAX_NEW_TOKENS", 12)
    captioner = Captioner.load(untrained_qwen("qwen2_vl", tmp_path), "cpu")
    Image.new("RGB", (90, 60), "red").save(tmp_path / "red.png")
    requests = [
        captioner.make_request(media, "fit:slim", Wishes(guard=False)) for media in (None, tmp_path / "red.png")
    ]
    bare, shown = captioner.caption_batch(requests)
    assert captioner.caption(None, "fit:slim", guard=False)
    assert bare.checked[0].doubts[0].reason in Reason.NO_MEDIA.value
    assert shown.checked[0].doubts[0].reason in Reason.UNCHECKED.value
