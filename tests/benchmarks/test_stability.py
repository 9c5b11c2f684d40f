import numpy as np
import pytest

from benchmarks.stability import compare_captions, compare_tags, cut_start
from poet.details.caption import Caption, Doubt
from poet.vision.frames import sample_frames
from tests.vision.videos import ramp, write_video


@pytest.mark.parametrize(("frames", "cut"), [(60, 25), (10, 5)])
def test_a_cut_clip_is_the_same_upright_frames_without_the_first_second_or_half(tmp_path, frames, cut):
    video = write_video(tmp_path / "whole.mp4", ramp(frames), degrees=90)
    assert cut_start(video, tmp_path / "cut.mp4")
    assert np.array_equal(sample_frames([tmp_path / "cut.mp4"], frames), sample_frames([video], frames)[cut:])


def test_a_tag_changes_only_from_confident_to_unlikely_or_absent():
    findings = compare_tags({"kept": 0.95, "fell": 0.9, "unsure": 0.8}, {"kept": 0.5, "fell": 0.49, "new": 0.99})
    assert findings == {"sure_tags": {"kept", "fell", "new"}, "tags_changed": {"fell", "new"}}


@pytest.mark.parametrize(
    ("text", "doubted", "contradicted", "dropped"),
    [
        ("Top with short sleeves.", [], {"sleeve length long", "sleeve length short"}, set()),
        ("Top with short sleeves.", ["short sleeves"], set(), {"sleeve length long"}),
        ("Top with long sleeves.", ["long sleeves"], set(), set()),
        ("Top with long puff sleeves.", ["puff"], set(), set()),
    ],
)
def test_captions_are_compared_outside_their_doubts(text, doubted, contradicted, dropped):
    other = Caption(text, 0.5, tuple(Doubt(words, "not clear in the photo") for words in doubted))
    findings = compare_captions(Caption("Long-sleeved top.", 1), other)
    assert (findings["contradicted"], findings["dropped"]) == (contradicted, dropped)
