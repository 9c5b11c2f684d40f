"""A trained model's candidates and explanations."""

import re

import pytest

from poet import Captioner, Wishes
from poet.inference.captioner import CaptionRequest, LoadOptions
from poet.inference.loading import load_captioner
from poet.settings import Search
from poet.text.aspects import parse_aspects
from poet.vision.spec import NO_EXTRACTOR
from tests.shop import train_model
from tests.support import poet
from tests.toy import Toy, fit, save_trained
from tests.web.explanations import explained


@pytest.fixture
def video(small_shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return small_shop / "videos/00001.mp4"


def test_candidates_differ_and_all_obey_the_wishes(video, shop_model):
    captioner = Captioner.load(shop_model)
    aspects = "材质:真丝|风格:通勤"
    plain = captioner.caption(video, aspects)
    several = captioner.candidates(video, aspects, Wishes(3))
    assert several[0] == plain and len(set(several)) == 3 and "面料" in plain

    across_tokens = re.search(".面", plain)[0]
    obeying = captioner.candidates(video, aspects, Wishes(3, [f"{across_tokens}，剪裁"]))
    assert len(obeying) == 3
    assert not re.search(f"{across_tokens}|剪裁", "".join(obeying))
    assert len(obeying[0]) > len(plain) / 2

    short = captioner.caption(video, aspects, max_length=22)
    assert len(short) <= 22 and short.endswith("。") and plain.startswith(short[:-1] + "，")


@pytest.mark.parametrize("count", [1, 2])
def test_finished_drafts_give_no_more_candidates_than_are_wanted(count, shop_model):
    drafts = ["这款红色连衣裙，高领优雅。", "一条红色连衣裙，高领大方。", "红色连衣裙上新。"]
    result = Captioner.load(shop_model).apply_guard(drafts, CaptionRequest([], [], Wishes(count)))
    assert result.captions == drafts[:count]


@pytest.mark.parametrize(("name", "layers", "dropped", "attended_aspects"), [("poet", 2, 1, 0), ("poet-plus", 1, 0, 2)])
def test_explain_shows_parts_aspects_and_words(
    name, layers, dropped, attended_aspects, video, tmp_path, small_shop, tiny_backbone
):
    model = train_model(small_shop, tiny_backbone, tmp_path, name, epochs=20)

    printed = poet("explain", video, "--aspects", "材质:雪纺|尺码:S|<script>:x", "--model", model)
    view = explained(tmp_path / "explanation.html")["view"]
    assert "".join(word["text"] for word in view["candidates"][0]["words"]) == printed.splitlines()[0]
    assert len(view["frames"]) == len(view["part_maps"]) == 3
    fabric, size, unknown = view["aspects"]
    kept = [is_kept for _, is_kept in fabric["filters"] + size["filters"]]
    assert (len(kept), kept.count(False)) == (2 * layers, dropped * layers)  # poet-plus only weighs them
    assert unknown == {"text": "<script>:x", "is_read": False, "filters": []}
    assert "<script>:x" not in (tmp_path / "explanation.html").read_text()

    # With known aspects alone, all of a word's attention is in the file.
    poet("explain", video, "--aspects", "材质:雪纺|尺码:S", "--model", model, "--out", "known.html")
    (candidate,) = explained(tmp_path / "known.html")["view"]["candidates"]
    words = [word for word in candidate["words"] if word["text"].isalnum()]
    assert len({tuple(word["frames"]) for word in words}) > 1
    for word in words:
        assert list(map(len, (word["frames"], word["parts"], word["aspects"]))) == [3, 5, attended_aspects]
        assert sum(word["frames"] + word["aspects"]) == pytest.approx(1, abs=0.01)  # each is rounded
        assert sum(word["parts"] + word["aspects"]) == pytest.approx(1, abs=0.01)


def test_explain_cuts_a_hierarchical_caption_into_goals(video, tmp_path, small_shop, tiny_backbone):
    model = train_model(small_shop, tiny_backbone, tmp_path, "hrl-xe", epochs=8)
    caption, *goals, _ = poet("explain", video, "--aspects", "材质:真丝", "--model", model).splitlines()
    phrases = [re.fullmatch(r"  (.*)  <- frames \d \(\d+%\), \d \(\d+%\), \d \(\d+%\)", goal)[1] for goal in goals]
    assert "".join(phrases) == caption and len(phrases) >= caption.count("，") >= 2
    (candidate,) = explained(tmp_path / "explanation.html")["view"]["candidates"]
    assert [goal["text"] for goal in candidate["goals"]] == phrases


def test_aspects_past_the_limit_of_words_are_reported(shop_model):
    captioner = Captioner.load(shop_model)
    aspects = parse_aspects(f"卖点:{'轻薄 ' * 128}|材质:真丝")
    assert captioner.unused_aspects(aspects) == [str(aspects[0])]  # the known one counts first
    assert len(captioner.tokenizer.encode_aspects(aspects).words) == 128


@pytest.mark.parametrize(
    ("name", "repeats_by_default", "refrains"), [("aa-mplstm", True, 1), ("hrl-xe", False, 1), ("nearest", True, 2)]
)
def test_avoiding_repeats_changes_a_network_and_not_a_look_up(name, repeats_by_default, refrains, tmp_path):
    refrain = "soft and warm and light"
    toy = Toy(tmp_path, [(1, "type:top", "Top."), (1, "type:coat", f"Coat, {refrain}, {refrain}.")])
    job = toy.job(name, epochs=80, patience=80)
    NO_EXTRACTOR.save(tmp_path / "extractor")
    save_trained(job, fit(job), tmp_path / "model", tmp_path / "extractor")

    def count_refrains(search):
        captioner = load_captioner(tmp_path / "model", LoadOptions(search=search))
        request = CaptionRequest(toy.features[1], parse_aspects("type:coat"), Wishes(guard=False))
        return captioner.caption_batch([request])[0].best.count(refrain)

    assert (count_refrains(Search()) > 1) == repeats_by_default
    assert count_refrains(Search(avoid_repeats=True)) == refrains
