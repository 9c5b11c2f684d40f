"""Frames at even times from a video, going by its packets and not by what its header claims."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from poet.errors import MediaError

Picture = NDArray[np.uint8]
Fit = Callable[[float, float], tuple[int, int]]

MAX_PIXELS = 250_000_000  # a phone's largest photo has 200 million
MAX_HOURS = 12
# Real containers only: a playlist would make FFmpeg open whatever files or addresses it lists.
_CONTAINERS = "mov,matroska,avi,flv,gif,mpeg,mpegts,asf,ogg,mp3,wav,aac,flac"


def read_video(path: Path, count: int, fit: Fit) -> list[Picture]:
    try:
        with open_container(path) as container:
            times, keyframes = _timeline(container, _picture_stream(container))
        with open_container(path) as container:
            stream = _picture_stream(container)
            stream.thread_type, stream.thread_count = "AUTO", _threads(stream)
            stretch = float(stream.sample_aspect_ratio or 1)
            frames = _frames_at(container, stream, _evenly(times, count), keyframes)
            pictures = [_upright(frame, stretch, fit) for frame in frames]
    except av.FFmpegError as error:
        raise MediaError(f"not a readable video or photo ({error.strerror})") from None
    if not pictures:
        raise MediaError("no frame could be decoded")
    return pictures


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


def _upright(frame: av.VideoFrame, stretch: float, fit: Fit) -> Picture:
    width, height = fit(frame.width * stretch, frame.height)
    picture = frame.to_ndarray(width=width, height=height, format="rgb24", interpolation="BICUBIC")
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5]  # shows (x, y) at (ax + cy, bx + dy)
        if abs(b) > abs(a):
            picture, a, d = picture.swapaxes(0, 1), c, b
        picture = picture[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(picture, np.uint8)
