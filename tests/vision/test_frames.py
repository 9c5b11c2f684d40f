"""Reading photos, and sharing frames out among a product's files."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from poet.errors import MediaError, PoetError
from poet.vision.frames import sample_frames
from tests.support import poet
from tests.vision.videos import frame_numbers, ramp, write_video


def grey_photos(folder, count):
    """Write photos of which number i has the grey level 215 + 5i, which no frame of a ramp has."""
    for index in range(count):
        Image.new("L", (64, 48), 215 + 5 * index).save(folder / f"{index}.png")
    return [folder / f"{index}.png" for index in range(count)]


def sources(frames):
    """Return a character for each frame: a grey photo's number, or `v` for a frame of a ramp."""
    return "".join("v" if frame.mean() < 212 else str(round((frame.mean() - 215) / 5)) for frame in frames)


def test_photos_are_upright_rgb_on_white(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # a quarter turn
    Image.new("CMYK", (60, 30)).save(tmp_path / "turned.jpg", exif=exif)
    Image.new("RGBA", (8, 8)).save(tmp_path / "clear.png")
    Image.fromarray(np.full((8, 8), 128 * 256, np.uint16)).save(tmp_path / "deep.png")
    Image.new("L", (8, 8), 77).save(tmp_path / "grey.png")
    paths = [tmp_path / name for name in ("turned.jpg", "clear.png", "deep.png", "grey.png")]
    turned, clear, deep, grey = sample_frames(paths, 4)
    assert grey[0, 0].tolist() == [77] * 3
    assert turned.shape == (60, 30, 3)
    assert clear.min() == 255
    assert deep.mean() == 128


def test_a_frame_is_resized_whole(tmp_path):
    Image.new("RGB", (1080, 1920)).save(tmp_path / "a.png")
    assert sample_frames([tmp_path / "a.png"], 1, 224, 14)[0].shape == (294, 168, 3)


def test_an_iphones_tiled_photo_is_read_whole(tmp_path):
    photo = Image.new("RGB", (1536, 1024), "blue")
    photo.paste("red", (0, 0, 512, 512))
    photo.save(tmp_path / "a.heic", tile_size=512, quality=30)
    (found,) = sample_frames([tmp_path / "a.heic"], 1)
    assert found.shape == (1024, 1536, 3)
    assert found[0, 0, 0] > 200
    assert found[-1, -1, 2] > 200


@pytest.mark.parametrize("axes", [(0, 1), (1, 0)])
def test_a_long_picture_alone_is_read_in_squares(axes, tmp_path):
    shades = np.linspace(0, 200, 15_000).round().astype(np.uint8)
    Image.fromarray(np.tile(shades[:, None], 750).transpose(axes)).save(tmp_path / "detail.jpg")
    frames = sample_frames([tmp_path / "gone.jpg", tmp_path / "detail.jpg"], 4, 56, 14)
    assert [frame.mean() for frame in frames] == pytest.approx([25, 75, 125, 175], abs=1)
    assert {frame.shape for frame in frames} == {(56, 56, 3)}
    assert len(sample_frames([tmp_path / "detail.jpg"], 30, 56, 14)) == 20


def test_no_frame_is_repeated(tmp_path):
    Image.fromarray(ramp(1)[0]).save(tmp_path / "a.jpg")
    assert len(sample_frames([write_video(tmp_path / "a.mp4", ramp(3))], 30)) == 3
    assert len(sample_frames([tmp_path / "a.jpg"], 30)) == 1
    assert len(sample_frames([tmp_path / "a.jpg"] * 7, 5)) == 5


@pytest.mark.parametrize(
    ("photos", "count", "expected"),
    [
        (7, 1, "v"),
        (7, 3, "03v"),
        (7, 6, "01245v"),
        (7, 8, "0123456v"),
        (7, 12, "0123456vvvvv"),
        (1, 1, "v"),
        (1, 3, "0vv"),
        (1, 6, "0vvvvv"),
    ],
)
def test_a_video_gets_a_share_and_the_frames_that_photos_leave(photos, count, expected, tmp_path):
    frames = sample_frames([*grey_photos(tmp_path, photos), write_video(tmp_path / "a.mp4", ramp(100))], count)
    assert sources(frames) == expected
    assert list(map(str, frames.unread)) == [
        f"{index}.png: there are more files than frames to read ({count})"
        for index in range(photos)
        if str(index) not in expected
    ]


def test_a_short_clip_leaves_its_share_to_a_long_one(tmp_path):
    clips = [write_video(tmp_path / "short.mp4", ramp(2)), write_video(tmp_path / "long.mp4", ramp(100))]
    assert frame_numbers(sample_frames(clips, 7)) == pytest.approx([0, 1, 10, 30, 50, 70, 90], abs=1.6)


def test_bad_files_are_named_and_their_frames_go_to_the_good_ones(tmp_path):
    Image.new("RGB", (750, 15_000)).save(tmp_path / "detail.jpg")
    cut = tmp_path / "cut.png"
    Image.effect_noise((200, 200), 80).save(cut)
    cut.write_bytes(cut.read_bytes()[:5000])  # which opens, and fails to decode
    bad = [cut, tmp_path / "gone.jpg", tmp_path / "detail.jpg"]
    frames = sample_frames([*bad, *grey_photos(tmp_path, 3)], 3, 56, 14)
    assert sources(frames) == "012"
    truncated, *others = map(str, frames.unread)
    assert truncated.startswith("cut.png: image file is truncated")
    assert others == ["gone.jpg: no such file", "detail.jpg: one side is more than 16 times the other"]
    with pytest.raises(MediaError, match=r"^cut.png: .*; gone.jpg: no such file$"):
        sample_frames(bad[:2], 3)


def test_the_frames_command_writes_numbered_pngs_and_overwrites_none(tmp_path):
    command = ("frames", write_video(tmp_path / "a.mp4", ramp(60)), "--out", tmp_path / "out")
    poet(*command)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [f"{i:03}.png" for i in range(30)]
    with pytest.raises(PoetError, match="already"):
        poet(*command)
