"""Frames at even times from a video, going by its packets and not by what its header claims."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorPrimaries, Colorspace
from numpy.typing import NDArray

from poet.errors import MediaError
from poet.vision.colour import ColourTags, tagged_to_srgb

Picture = NDArray[np.uint8]
Fit = Callable[[float, float], tuple[int, int]]

MAX_PIXELS = 250_000_000  # a phone's largest photo has 200 million
MAX_ELONGATION = 16
MAX_HOURS = 12
# Real containers only: a playlist would make FFmpeg open whatever files or addresses it lists.
_CONTAINERS = "mov,matroska,avi,flv,gif,mpeg,mpegts,asf,ogg,mp3,wav,aac,flac"
_UNSPECIFIED_MATRIX = 2  # in ITU-T H.273


class Video:
    def __init__(self, path: Path) -> None:
        """Reads the packets' times, and raises MediaError if the file is no video."""
        self.path = path
        with _opened(path) as container:
            self.times, self.keyframes = _timeline(container, _picture_stream(container))
        self.frame_count = len(self.times)

    def read(self, count: int, fit: Fit) -> list[Picture]:
        with _opened(self.path) as container:
            stream = _picture_stream(container)
            stream.thread_type, stream.thread_count = "AUTO", _threads(stream)
            stretch = float(stream.sample_aspect_ratio or 1)
            frames = _frames_at(container, stream, _evenly(self.times, count), self.keyframes)
            pictures = [_upright(frame, stretch, fit) for frame in frames]
        if not pictures:
            raise MediaError("no frame could be decoded")
        return pictures


def has_video_track(path: Path) -> bool:
    with suppress(av.FFmpegError), open_container(path) as container:
        return bool(container.streams.video)
    return False


def colour_tags(path: Path) -> ColourTags | None:
    """Those of the file's first picture track, if FFmpeg can open it."""
    with suppress(av.FFmpegError), open_container(path) as container:
        for stream in container.streams.video:
            if codec := stream.codec_context:
                return ColourTags(codec.color_primaries, codec.color_trc)
    return None


@contextmanager
def _opened(path: Path) -> Iterator[InputContainer]:
    try:
        with open_container(path) as container:
            yield container
    except av.FFmpegError as error:
        raise MediaError(f"not a readable video or photo ({error.strerror})") from None


def open_container(path: Path) -> InputContainer:
    return av.open(str(path.absolute()), options={"format_whitelist": _CONTAINERS}, metadata_errors="ignore")


def _picture_stream(container: InputContainer) -> av.VideoStream:
    streams = [s for s in container.streams.video if s.codec_context and not s.disposition & s.disposition.attached_pic]
    if not streams:
        raise MediaError("it has no video track")
    stream = max(streams, key=lambda s: s.width * s.height)
    if stream.width * stream.height > MAX_PIXELS:
        raise MediaError(f"more than {MAX_PIXELS:,} pixels")
    if (container.duration or 0) > MAX_HOURS * 3600 * av.time_base:
        raise MediaError(f"more than {MAX_HOURS} hours")
    return stream


def _threads(stream: av.VideoStream) -> int:
    """A Ray worker is told its share of the cores as OpenMP is. Small pictures cost less than starting threads."""
    share = os.environ.get("OMP_NUM_THREADS", "")
    return (
        1 if stream.width * stream.height < 500**2 else min(8, int(share) if share.isdecimal() else os.cpu_count() or 1)
    )


def _timeline(container: InputContainer, stream: av.VideoStream) -> tuple[list[int], list[int]]:
    """When each frame is shown, and which of those times decoding can start from."""
    times, keyframes = [], []
    with suppress(av.InvalidDataError):  # a truncated file keeps what came before the cut
        for packet in container.demux(stream):
            time = packet.dts if packet.pts is None else packet.pts
            if packet.size and time is not None and not packet.is_discard:
                times.append(time)
                if packet.is_keyframe:
                    keyframes.append(time)
    return sorted(set(times)), sorted(keyframes)


def _evenly(times: list[int], count: int) -> list[int]:
    """The frames on show at the middles of `count` equal stretches."""
    if len(times) <= count:
        return times
    duration = (times[-1] - times[0]) * len(times) / (len(times) - 1)
    middles = times[0] + (np.arange(count) + 0.5) * duration / count
    return [times[i] for i in np.unique(np.searchsorted(times, middles, "right") - 1)]


def _decoded(container: InputContainer, stream: av.VideoStream, wanted: set[int]) -> Iterator[av.VideoFrame]:
    can_skip = stream.codec_context.name in ("h264", "hevc") and container.format.name.startswith(("mov", "matroska"))
    with suppress(av.InvalidDataError):
        for packet in container.demux(stream):
            if can_skip:  # a frame that no other refers to is decoded only if it is wanted; that is often half of all
                stream.codec_context.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
            with suppress(av.InvalidDataError):  # one damaged packet need not cost the clip
                yield from packet.decode()


def _frames_at(
    container: InputContainer, stream: av.VideoStream, wanted: list[int], keyframes: list[int]
) -> Iterator[av.VideoFrame]:
    # MPEG streams have no index, and a seek there can land past its target.
    can_seek = not container.format.name.startswith("mpeg")
    frames, now = _decoded(container, stream, set(wanted)), None
    for time in wanted:
        if now is not None and now >= time:
            continue
        passed = min(keyframes, default=time) if now is None else now
        if can_seek and (ahead := [key for key in keyframes if passed < key <= time]):
            container.seek(ahead[-1], stream=stream)
            frames = _decoded(container, stream, set(wanted))
        frame = None
        for frame in frames:
            now = time if frame.pts is None else frame.pts
            if now >= time:
                break
        if frame is not None:
            yield frame


def _in_srgb(frame: av.VideoFrame, width: int, height: int) -> Picture:
    tags = ColourTags(frame.color_primaries, frame.color_trc)
    pixels: NDArray[Any] = frame.to_ndarray(
        width=width,
        height=height,
        format="rgb48le" if tags.needs_conversion else "rgb24",
        src_colorspace=_guessed_matrix(frame, tags) if frame.colorspace == _UNSPECIFIED_MATRIX else None,
        interpolation="BICUBIC",
    )
    return tagged_to_srgb(pixels, tags) if tags.needs_conversion else pixels


def _guessed_matrix(frame: av.VideoFrame, tags: ColourTags) -> Colorspace:
    """Players take untagged video above standard definition for BT.709, where FFmpeg takes all for BT.601."""
    if tags.primaries == ColorPrimaries.BT2020:
        return Colorspace.BT2020
    return Colorspace.ITU709 if frame.width >= 1280 or frame.height > 576 else Colorspace.ITU601


def _upright(frame: av.VideoFrame, stretch: float, fit: Fit) -> Picture:
    picture = _in_srgb(frame, *fit(frame.width * stretch, frame.height))
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5]  # shows (x, y) at (ax + cy, bx + dy)
        if abs(b) > abs(a):
            picture, a, d = picture.swapaxes(0, 1), c, b
        picture = picture[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(picture, np.uint8)


# How much video a data set holds.

FILES_SAMPLED = 1000


def total_hours(folder: Path, names: Sequence[str]) -> float:
    """By the headers of an even sample of the files. Photos and unreadable files count for nothing."""
    ticks, sample = 0, names[:: len(names) // FILES_SAMPLED + 1]
    for name in sample:
        try:
            with open_container(folder / name) as container:
                ticks += container.duration or 0
        except av.FFmpegError:
            continue
    return ticks * len(names) / max(1, len(sample)) / av.time_base / 3600
