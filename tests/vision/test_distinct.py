import numpy as np
from PIL import Image

from poet.vision.distinct import distinct_frames, without_blanks
from poet.vision.frames import sample_frames
from tests.vision.videos import write_video

BLANK = np.full((48, 64, 3), 255, np.uint8)


def shot(number, length=1):
    """Return frames of one scene, each with its own grain."""
    scene = np.random.default_rng(number).integers(20, 236, (3, 4, 3)).repeat(16, 0).repeat(16, 1)
    grain = np.random.default_rng(0).integers(-5, 6, (length, *scene.shape))
    return list((scene + grain).astype(np.uint8))


def shots_of(pictures):
    return [
        min(range(9), key=lambda number: np.abs(shot(number)[0] - picture.astype(int)).mean()) for picture in pictures
    ]


def test_each_shot_gives_one_frame_in_the_videos_order():
    assert shots_of(distinct_frames(shot(3, 2) + shot(1, 20) + shot(2, 8), limit=6)) == [3, 1, 2]


def test_a_shot_that_returns_is_not_read_again():
    assert sorted(shots_of(distinct_frames(shot(1, 5) + shot(2, 5) + shot(1, 5), limit=6))) == [1, 2]


def test_past_the_limit_the_shortest_shots_go():
    assert shots_of(distinct_frames(shot(0) + shot(1, 12) + shot(2) + shot(3, 9), limit=2)) == [1, 3]


def test_a_small_new_detail_is_no_duplicate():
    plain, with_button = shot(1, 2)
    with_button[20:26, 20:26] = 255 - with_button[20:26, 20:26] // 128 * 255
    assert len(distinct_frames([plain] * 9 + [with_button], limit=4)) == 2


def test_blank_frames_count_only_if_there_are_no_others():
    assert shots_of(distinct_frames([BLANK] * 20 + shot(2, 3), limit=4)) == [2]
    assert len(distinct_frames([BLANK] * 5, limit=4)) == 1


def test_only_videos_lose_frames(tmp_path):
    video = write_video(tmp_path / "clip.mp4", shot(1, 30) + shot(2, 30))
    photos = [tmp_path / f"{number}.png" for number in (4, 5, 6)]
    for photo in photos:
        Image.fromarray(shot(int(photo.stem))[0]).save(photo)
    assert shots_of(sample_frames([video, *photos], 30, distinct=2)) == [1, 2, 4, 5, 6]
    assert len(sample_frames([video, *photos], 30)) == 30


def test_blank_frames_are_not_read_unless_there_are_no_others():
    blank = np.full((32, 32, 3), (250, 240, 0), np.uint8)
    pale = np.full((32, 32, 3), 250, np.uint8)
    pale[8:24, 8:24] = 240
    assert [picture is pale for picture in without_blanks([blank, pale])] == [True]
    assert len(without_blanks([blank, blank])) == 2
