from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from poet.errors import MediaError, PoetError
from poet.vision.frames import sample_frames
from tests.support import poet


def write_video(path, pictures, codec="libx264", times=None, options=None, **display):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, options or {"g": "12"})
        stream.height, stream.width = pictures[0].shape[:2]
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
