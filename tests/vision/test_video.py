"""Decoding one video, through `sample_frames`."""

from fractions import Fraction

import av
import numpy as np
import pytest

from poet.errors import MediaError
from poet.vision.frames import sample_frames
from tests.vision.videos import frame_numbers, ramp, write_video

SAMPLE_RATE = 8000


def silence(stream, samples):
    """Return the packets of a silent sound track."""
    frame = av.AudioFrame.from_ndarray(np.zeros((1, samples), np.float32), "fltp", "mono")
    frame.sample_rate = SAMPLE_RATE
    return [*stream.encode(frame), *stream.encode()]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.webm", "libvpx-vp9"), ("a.avi", "mpeg4"), ("a.ts", "libx264")]
)
def test_frames_are_evenly_spread(name, codec, tmp_path):
    video = write_video(tmp_path / name, ramp(100), codec)
    assert frame_numbers(sample_frames([video], 5)) == pytest.approx([10, 30, 50, 70, 90], abs=1.6)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [("a.mov", "libx265", "yuv420p10le"), ("a.mp4", "libx264", "yuv444p10le"), ("a.gif", "gif", "gray")],
)
def test_other_codecs_and_depths_are_evenly_spread(name, codec, pixel_format, tmp_path):
    quiet = {"x265-params": "log-level=none"}
    video = write_video(tmp_path / name, ramp(100), codec, options=quiet, pixel_format=pixel_format)
    assert frame_numbers(sample_frames([video], 5)) == pytest.approx([10, 30, 50, 70, 90], abs=1.6)


def test_a_variable_rate_is_sampled_by_time(tmp_path):
    video = write_video(tmp_path / "a.mp4", ramp(100), times=[*range(80), *range(80, 320, 12)])
    assert frame_numbers(sample_frames([video], 4)) == pytest.approx([39, 83, 89, 96], abs=1.6)


def test_an_hour_is_spread_evenly_and_more_than_the_limit_is_refused(tmp_path):
    hour = write_video(tmp_path / "hour.mp4", ramp(100), times=range(0, 90_000, 900))
    assert frame_numbers(sample_frames([hour], 5)) == pytest.approx([10, 30, 50, 70, 90], abs=1.6)
    with pytest.raises(MediaError, match="more than 12 hours"):
        sample_frames([write_video(tmp_path / "day.mp4", ramp(100), times=range(0, 2_000_000, 20_000))], 5)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("hflip", [False, True])
def test_phone_video_comes_out_upright(degrees, hflip, tmp_path):
    stored = np.zeros((48, 64, 3), np.uint8)
    stored[:16, :32] = 255
    video = write_video(tmp_path / "a.mp4", [stored] * 2, degrees=degrees, hflip=hflip)
    shown = np.rot90(stored, degrees // 90)[:, :: -1 if hflip else 1]
    assert np.abs(sample_frames([video], 1)[0].astype(int) - shown).mean() < 5


def test_real_phone_video_is_upright(shared):
    assert sample_frames([shared / "clips" / "portrait_4k60.mp4"], 1)[0].shape == (3840, 2160, 3)


def test_the_main_picture_is_found_among_other_tracks_and_is_not_squeezed(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        sound = container.add_stream("aac", SAMPLE_RATE)
        preview = container.add_stream("mpeg4", 25, width=32, height=16)
        main = container.add_stream("libx264", 25, width=64, height=48)
        container.add_attachment("notes.txt", "text/plain", b"made by a camera")
        main.sample_aspect_ratio = Fraction(2)
        container.mux(silence(sound, SAMPLE_RATE))
        for stream, pictures in ((preview, ramp(1) * 20), (main, ramp(20))):
            for picture in pictures:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
            container.mux(stream.encode())
    found = sample_frames([tmp_path / "a.mkv"], 2)
    assert frame_numbers(found) == pytest.approx([5, 15], abs=1.6)
    assert found[0].shape == (48, 128, 3)


def test_a_header_that_overstates_the_frame_count_is_ignored(tmp_path):
    video = write_video(tmp_path / "a.avi", ramp(40), "mpeg4")
    content = bytearray(video.read_bytes())
    for chunk, offset in ((b"avih", 24), (b"strh", 40)):
        start = content.index(chunk) + offset
        content[start : start + 4] = (4000).to_bytes(4, "little")
    video.write_bytes(content)
    with av.open(str(video)) as container:
        assert container.streams.video[0].frames == 4000
    assert frame_numbers(sample_frames([video], 4)) == pytest.approx([5, 15, 25, 35], abs=1.6)


def test_a_truncated_download_gives_the_frames_it_has(tmp_path):
    video = write_video(tmp_path / "a.mkv", ramp(120))
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 2 // 3])
    found = frame_numbers(sample_frames([video], 4))
    assert len(found) == 4
    assert found == sorted(found)
    assert found[-1] < 90


def test_what_is_no_video_gets_one_line(tmp_path):
    with av.open(str(tmp_path / "sound.mp4"), "w") as container:
        container.mux(silence(container.add_stream("aac", SAMPLE_RATE), 2048))
    write_video(tmp_path / "real.mp4", ramp(3))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile real.mp4\n")
    (tmp_path / "empty.mp4").touch()
    reasons = {"sound": "no video track", "list": "not a readable video", "empty": "is empty", "gone": "no such file"}
    for name, reason in reasons.items():
        with pytest.raises(MediaError, match=f"{name}.mp4: .*{reason}"):
            sample_frames([tmp_path / f"{name}.mp4"], 3)
