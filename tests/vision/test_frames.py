from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from poet.errors import MediaError, PoetError
from poet.vision.frames import sample_frames
from tests.support import poet


def write_video(path, pictures, codec="libx264", times=None, options=None, pixels="yuv420p", **display):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, options or {"g": "12"})
        stream.height, stream.width = pictures[0].shape[:2]
        stream.pix_fmt = pixels
        if display:
            stream.set_display_rotation(**display)
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts, frame.time_base = times[index] if times else index, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def ramp(count):
    """Frame i is grey 10 + 2i, so a frame tells its own number."""
    return [np.full((48, 64, 3), 10 + 2 * i, np.uint8) for i in range(count)]


def numbers(frames):
    return [(frame.mean() - 10) / 2 for frame in frames]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.webm", "libvpx-vp9"), ("a.avi", "mpeg4"), ("a.ts", "libx264")]
)
def test_frames_are_evenly_spread(name, codec, tmp_path):
    video = write_video(tmp_path / name, ramp(100), codec)
    assert numbers(sample_frames([video], 5)) == pytest.approx([10, 30, 50, 70, 90], abs=1.6)


def test_a_variable_rate_is_sampled_by_time(tmp_path):
    video = write_video(tmp_path / "a.mp4", ramp(100), times=[*range(80), *range(80, 320, 12)])
    assert numbers(sample_frames([video], 4)) == pytest.approx([39, 83, 89, 96], abs=1.6)


def test_no_frame_is_repeated(tmp_path):
    Image.fromarray(ramp(1)[0]).save(tmp_path / "a.jpg")
    assert len(sample_frames([write_video(tmp_path / "a.mp4", ramp(3))], 30)) == 3
    assert len(sample_frames([tmp_path / "a.jpg"], 30)) == 1
    assert len(sample_frames([tmp_path / "a.jpg"] * 7, 5)) == 5


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("hflip", [False, True])
def test_phone_video_comes_out_upright(degrees, hflip, tmp_path):
    stored = np.zeros((48, 64, 3), np.uint8)
    stored[:16, :32] = 255
    video = write_video(tmp_path / "a.mp4", [stored] * 2, degrees=degrees, hflip=hflip)
    shown = np.rot90(stored, degrees // 90)[:, :: -1 if hflip else 1]
    assert np.abs(sample_frames([video], 1)[0].astype(int) - shown).mean() < 5


def test_photos_are_upright_rgb_on_white(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("CMYK", (60, 30)).save(tmp_path / "turned.jpg", exif=exif)
    Image.new("RGBA", (8, 8)).save(tmp_path / "clear.png")
    Image.fromarray(np.full((8, 8), 128 * 256, np.uint16)).save(tmp_path / "deep.png")
    turned, clear, deep = sample_frames([tmp_path / n for n in ("turned.jpg", "clear.png", "deep.png")], 3)
    Image.new("L", (8, 8), 77).save(tmp_path / "grey.png")
    assert sample_frames([tmp_path / "grey.png"], 1)[0][0, 0].tolist() == [77] * 3
    assert turned.shape == (60, 30, 3) and clear.min() == 255 and deep.mean() == 128


def test_a_frame_is_resized_whole(tmp_path):
    Image.new("RGB", (1080, 1920)).save(tmp_path / "a.png")
    assert sample_frames([tmp_path / "a.png"], 1, 224, 14)[0].shape == (294, 168, 3)


def test_a_truncated_download_gives_the_frames_it_has(tmp_path):
    video = write_video(tmp_path / "a.mkv", ramp(120))
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 2 // 3])
    found = numbers(sample_frames([video], 4))
    assert len(found) == 4 and found == sorted(found) and found[-1] < 90


def test_what_is_no_video_gets_one_line(tmp_path):
    with av.open(str(tmp_path / "sound.mp4"), "w") as container:
        stream = container.add_stream("aac", 8000)
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 2048), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        container.mux([*stream.encode(silence), *stream.encode()])
    write_video(tmp_path / "real.mp4", ramp(3))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile real.mp4\n")
    (tmp_path / "empty.mp4").touch()
    reasons = {"sound": "no video track", "list": "not a readable video", "empty": "is empty", "gone": "no such file"}
    for name, reason in reasons.items():
        with pytest.raises(MediaError, match=f"{name}.mp4: .*{reason}"):
            sample_frames([tmp_path / f"{name}.mp4"], 3)


def test_the_frames_command_writes_numbered_pngs_and_overwrites_none(tmp_path):
    command = ("frames", write_video(tmp_path / "a.mp4", ramp(60)), "--out", tmp_path / "out")
    poet(*command)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [f"{i:03}.png" for i in range(30)]
    with pytest.raises(PoetError, match="already"):
        poet(*command)


def test_real_phone_video_is_upright(shared):
    assert sample_frames([shared / "clips" / "portrait_4k60.mp4"], 1)[0].shape == (3840, 2160, 3)


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [("a.mov", "libx265", "yuv420p10le"), ("a.mp4", "libx264", "yuv444p10le"), ("a.gif", "gif", "gray")],
)
def test_other_codecs_and_depths(name, codec, pixels, tmp_path):
    video = write_video(tmp_path / name, ramp(100), codec, options={"x265-params": "log-level=none"}, pixels=pixels)
    assert numbers(sample_frames([video], 5)) == pytest.approx([10, 30, 50, 70, 90], abs=1.6)


def test_the_main_picture_is_found_among_other_tracks_and_is_not_squeezed(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        sound, preview, main = (container.add_stream(*kind) for kind in (("aac", 8000), ("mpeg4", 25), ("libx264", 25)))
        container.add_attachment("notes.txt", "text/plain", b"made by a camera")
        preview.width, preview.height, main.width, main.height = 32, 16, 64, 48
        main.sample_aspect_ratio = Fraction(2)
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        container.mux([*sound.encode(silence), *sound.encode()])
        for stream, pictures in ((preview, ramp(1) * 20), (main, ramp(20))):
            for picture in [*pictures, None]:
                container.mux(stream.encode(picture if picture is None else av.VideoFrame.from_ndarray(picture)))
    found = sample_frames([tmp_path / "a.mkv"], 2)
    assert numbers(found) == pytest.approx([5, 15], abs=1.6) and found[0].shape == (48, 128, 3)


def test_a_header_that_overstates_the_frame_count(tmp_path):
    content = bytearray((video := write_video(tmp_path / "a.avi", ramp(40), "mpeg4")).read_bytes())
    for chunk, offset in ((b"avih", 24), (b"strh", 40)):
        start = content.index(chunk) + offset
        content[start : start + 4] = (4000).to_bytes(4, "little")
    video.write_bytes(content)
    with av.open(str(video)) as container:
        assert container.streams.video[0].frames == 4000
    assert numbers(sample_frames([video], 4)) == pytest.approx([5, 15, 25, 35], abs=1.6)


def test_an_hour_is_spread_evenly_and_more_than_the_limit_is_refused(tmp_path):
    hour = write_video(tmp_path / "hour.mp4", ramp(100), times=range(0, 90_000, 900))
    assert numbers(sample_frames([hour], 5)) == pytest.approx([10, 30, 50, 70, 90], abs=1.6)
    with pytest.raises(MediaError, match="more than 12 hours"):
        sample_frames([write_video(tmp_path / "day.mp4", ramp(100), times=range(0, 2_000_000, 20_000))], 5)


def grey_photos(folder, count):
    """Photo i is grey 215 + 5i, which no frame of a ramp is."""
    for index in range(count):
        Image.new("L", (64, 48), 215 + 5 * index).save(folder / f"{index}.png")
    return [folder / f"{index}.png" for index in range(count)]


def sources(frames):
    """A photo's number, or `v` for a frame of a ramp."""
    return "".join("v" if frame.mean() < 212 else str(round((frame.mean() - 215) / 5)) for frame in frames)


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
    assert numbers(sample_frames(clips, 7)) == pytest.approx([0, 1, 10, 30, 50, 70, 90], abs=1.6)


def test_bad_files_are_named_and_their_frames_go_to_the_good_ones(tmp_path):
    Image.new("RGB", (750, 15_000)).save(tmp_path / "detail.jpg")
    Image.effect_noise((200, 200), 80).save(cut := tmp_path / "cut.png")
    cut.write_bytes(cut.read_bytes()[:5000])  # which opens, and fails to decode
    bad = [cut, tmp_path / "gone.jpg", tmp_path / "detail.jpg"]
    frames = sample_frames([*bad, *grey_photos(tmp_path, 3)], 3, 56, 14)
    assert sources(frames) == "012"
    truncated, *others = map(str, frames.unread)
    assert truncated.startswith("cut.png: image file is truncated")
    assert others == ["gone.jpg: no such file", "detail.jpg: one side is more than 16 times the other"]
    with pytest.raises(MediaError, match=r"^cut.png: .*; gone.jpg: no such file$"):
        sample_frames(bad[:2], 3)


@pytest.mark.parametrize("axes", [(0, 1), (1, 0)])
def test_a_long_picture_alone_is_read_in_squares(axes, tmp_path):
    shades = np.linspace(0, 200, 15_000).round().astype(np.uint8)
    Image.fromarray(np.tile(shades[:, None], 750).transpose(axes)).save(tmp_path / "detail.jpg")
    frames = sample_frames([tmp_path / "gone.jpg", tmp_path / "detail.jpg"], 4, 56, 14)
    assert [frame.mean() for frame in frames] == pytest.approx([25, 75, 125, 175], abs=1)
    assert {frame.shape for frame in frames} == {(56, 56, 3)}
    assert len(sample_frames([tmp_path / "detail.jpg"], 30, 56, 14)) == 20


def test_an_iphones_tiled_photo_is_read_whole(tmp_path):
    photo = Image.new("RGB", (1536, 1024), "blue")
    photo.paste("red", (0, 0, 512, 512))
    photo.save(tmp_path / "a.heic", tile_size=512, quality=30)
    (found,) = sample_frames([tmp_path / "a.heic"], 1)
    assert found.shape == (1024, 1536, 3) and found[0, 0, 0] > 200 < found[-1, -1, 2]
