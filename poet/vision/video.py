"""Decodes frames at even times from a video, going by its packets and not by what its header claims."""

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

Picture = NDArray[np.uint8]  # sRGB, [height, width, 3]
Fit = Callable[[float, float], tuple[int, int]]  # from a picture's width and height to those that are wanted

MAX_PIXELS = 250_000_000  # a phone's largest photo has 200 million
MAX_HOURS = 12
MAX_THREADS = 8
MIN_THREADED_PIXELS = 500**2  # smaller pictures cost less than starting threads
FILES_SAMPLED = 1000  # for a data set's total duration

# Real containers only: a playlist would make FFmpeg open whatever files or addresses it lists.
_CONTAINERS = "mov,matroska,avi,flv,gif,mpeg,mpegts,asf,ogg,mp3,wav,aac,flac"
_UNSPECIFIED_MATRIX = 2  # in ITU-T H.273


class Video:
    """A video file, and the times of its frames."""

    def __init__(self, path: Path) -> None:
        """Read the packets' times. Raises MediaError if the file is no video, or is too large or too long."""
        self.path = path
        with _reading(path) as container:
            self.times, self.keyframes = _timeline(container, _main_stream(container))
        self.frame_count = len(self.times)

    def read(self, count: int, fit: Fit) -> list[Picture]:
        """Return up to `count` upright frames at even times, at the size that `fit` gives. Raises MediaError."""
        with _reading(self.path) as container:
            stream = _main_stream(container)
            stream.thread_type = "AUTO"
            stream.thread_count = _thread_count(stream)
            pixel_aspect = float(stream.sample_aspect_ratio or 1)
            pictures = []
            for frame in _frames_at(container, stream, _even_times(self.times, count), self.keyframes):
                width, height = fit(frame.width * pixel_aspect, frame.height)
                pictures.append(_turn_upright(_to_srgb(frame, width, height), frame))
        if not pictures:
            raise MediaError("no frame could be decoded")
        return pictures


def has_video_track(path: Path) -> bool:
    """Return whether FFmpeg finds a video track in the file."""
    with suppress(av.FFmpegError), _open_container(path) as container:
        return bool(container.streams.video)
    return False


def colour_tags(path: Path) -> ColourTags | None:
    """Return the tags of the file's first video track, or None if FFmpeg finds none."""
    with suppress(av.FFmpegError), _open_container(path) as container:
        for stream in container.streams.video:
            if context := stream.codec_context:
                return ColourTags(context.color_primaries, context.color_trc)
    return None


def total_hours(folder: Path, names: Sequence[str]) -> float:
    """Estimate the files' total duration from the headers of an even sample. Photos and unreadable files count as 0."""
    sample = names[:: len(names) // FILES_SAMPLED + 1]
    ticks = 0
    for name in sample:
        with suppress(av.FFmpegError), _open_container(folder / name) as container:
            ticks += container.duration or 0
    seconds = ticks * len(names) / max(1, len(sample)) / av.time_base
    return seconds / 3600


def _open_container(path: Path) -> InputContainer:
    return av.open(str(path.absolute()), options={"format_whitelist": _CONTAINERS}, metadata_errors="ignore")


@contextmanager
def _reading(path: Path) -> Iterator[InputContainer]:
    """Open the file, and turn FFmpeg's errors into MediaError for as long as it is open."""
    try:
        with _open_container(path) as container:
            yield container
    except av.FFmpegError as error:
        raise MediaError(f"not a readable video or photo ({error.strerror})") from None


def _main_stream(container: InputContainer) -> av.VideoStream:
    """Return the largest video track that is no cover picture."""
    streams = [
        stream
        for stream in container.streams.video
        if stream.codec_context and not stream.disposition & stream.disposition.attached_pic
    ]
    if not streams:
        raise MediaError("it has no video track")
    largest = max(streams, key=_pixel_count)
    if _pixel_count(largest) > MAX_PIXELS:
        raise MediaError(f"more than {MAX_PIXELS:,} pixels")
    if (container.duration or 0) > MAX_HOURS * 3600 * av.time_base:
        raise MediaError(f"more than {MAX_HOURS} hours")
    return largest


def _pixel_count(stream: av.VideoStream) -> int:
    return stream.width * stream.height


def _thread_count(stream: av.VideoStream) -> int:
    if _pixel_count(stream) < MIN_THREADED_PIXELS:
        return 1
    share = os.environ.get("OMP_NUM_THREADS", "")  # this is how a Ray worker is told its share of the cores
    cores = int(share) if share.isdecimal() else (os.cpu_count() or 1)
    return min(MAX_THREADS, cores)


def _timeline(container: InputContainer, stream: av.VideoStream) -> tuple[list[int], list[int]]:
    """Return when each frame is shown, and which of those times decoding can start from."""
    times = []
    keyframes = []
    with suppress(av.InvalidDataError):  # a truncated file keeps what came before the cut
        for packet in container.demux(stream):
            time = packet.dts if packet.pts is None else packet.pts
            if packet.size and time is not None and not packet.is_discard:
                times.append(time)
                if packet.is_keyframe:
                    keyframes.append(time)
    return sorted(set(times)), sorted(keyframes)


def _even_times(times: list[int], count: int) -> list[int]:
    """Return the times of the frames that are on show at the middles of `count` equal stretches."""
    if len(times) <= count:
        return times
    duration = (times[-1] - times[0]) * len(times) / (len(times) - 1)
    middles = times[0] + (np.arange(count) + 0.5) * duration / count
    on_show = np.searchsorted(times, middles, "right") - 1
    return [times[index] for index in np.unique(on_show)]


def _frames_at(
    container: InputContainer, stream: av.VideoStream, times: list[int], keyframes: list[int]
) -> Iterator[av.VideoFrame]:
    """Yield the frame for each time, seeking wherever a keyframe lies on the way to it."""
    # MPEG streams have no index, and a seek there can land past its target.
    can_seek = not container.format.name.startswith("mpeg")
    wanted = set(times)
    frames = _decode(container, stream, wanted)
    last_decoded = None
    for time in times:
        if last_decoded is not None and last_decoded >= time:
            continue
        if can_seek:
            position = min(keyframes, default=time) if last_decoded is None else last_decoded
            on_the_way = [keyframe for keyframe in keyframes if position < keyframe <= time]
            if on_the_way:
                container.seek(on_the_way[-1], stream=stream)
                frames = _decode(container, stream, wanted)
        frame = None
        for frame in frames:
            last_decoded = time if frame.pts is None else frame.pts
            if last_decoded >= time:
                break
        if frame is not None:
            yield frame


def _decode(container: InputContainer, stream: av.VideoStream, wanted: set[int]) -> Iterator[av.VideoFrame]:
    can_skip = stream.codec_context.name in ("h264", "hevc") and container.format.name.startswith(("mov", "matroska"))
    with suppress(av.InvalidDataError):
        for packet in container.demux(stream):
            if can_skip:  # a frame that no other refers to is decoded only if it is wanted; that is often half of all
                stream.codec_context.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
            with suppress(av.InvalidDataError):  # one damaged packet need not cost the clip
                yield from packet.decode()


def _to_srgb(frame: av.VideoFrame, width: int, height: int) -> Picture:
    tags = ColourTags(frame.color_primaries, frame.color_trc)
    pixels: NDArray[Any] = frame.to_ndarray(
        width=width,
        height=height,
        format="rgb48le" if tags.needs_conversion else "rgb24",
        src_colorspace=_guess_matrix(frame, tags) if frame.colorspace == _UNSPECIFIED_MATRIX else None,
        interpolation="BICUBIC",
    )
    return tagged_to_srgb(pixels, tags) if tags.needs_conversion else pixels


def _guess_matrix(frame: av.VideoFrame, tags: ColourTags) -> Colorspace:
    """Guess as players do: untagged video above standard definition is BT.709. FFmpeg takes all of it for BT.601."""
    if tags.primaries == ColorPrimaries.BT2020:
        return Colorspace.BT2020
    is_high_definition = frame.width >= 1280 or frame.height > 576
    return Colorspace.ITU709 if is_high_definition else Colorspace.ITU601


def _turn_upright(picture: Picture, frame: av.VideoFrame) -> Picture:
    """Rotate and mirror the picture as the frame's display matrix says."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is not None:
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5]  # shows (x, y) at (ax + cy, bx + dy)
        is_sideways = abs(b) > abs(a)
        if is_sideways:
            picture = picture.swapaxes(0, 1)
        x_scale, y_scale = (c, b) if is_sideways else (a, d)
        if x_scale < 0:
            picture = picture[:, ::-1]
        if y_scale < 0:
            picture = picture[::-1]
    return np.ascontiguousarray(picture, np.uint8)
