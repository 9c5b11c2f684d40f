"""Frames and features from video files, against OpenCV, decord and torchcodec as far as they are installed."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import av
import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F
from transformers import AutoModel

from benchmarks.timing import Options, Row, Unavailable, median_seconds, row, seconds_per_call
from poet.catalog.source import list_clips
from poet.cluster.connection import ray_cluster
from poet.cluster.tasks import extract_into_cache
from poet.features.store import FeatureCache
from poet.settings import Parts, Vision
from poet.utils.devices import select_device
from poet.utils.storage import Folder
from poet.vision.extractor import Extractor, fit_extractor
from poet.vision.frames import sample_frames
from poet.vision.spec import locate_backbone

COUNT, SIZE, PATCH, RATE = 30, 224, 14, 30
Reader = Callable[[Path, tuple[int, int]], Any]


def _film(path: Path, height: int) -> None:
    """Ten seconds of a pan over a textured wall, at a shop video's bit rate."""
    rng, width = np.random.default_rng(height), height * 16 // 9
    layers = (
        Image.fromarray(rng.integers(0, 256, (n, 2 * n, 3), np.uint8)).resize(
            (width + 640, height + 320), Image.Resampling.BICUBIC
        )
        for n in (9, 60, 400)
    )
    wall = sum(np.asarray(layer) // part for layer, part in zip(layers, (2, 3, 6), strict=True))
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", RATE, {"preset": "veryfast"})
        stream.width, stream.height, stream.bit_rate, stream.thread_type = width, height, width * height * 2, "FRAME"
        stream.codec_context.colorspace = 6  # BT.601, as PyAV encodes it; readers differ on a clip that does not say
        for i in range(10 * RATE):
            picture = np.ascontiguousarray(wall[i : i + height, 2 * i : 2 * i + width])  # type: ignore[index]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())


def _loop(source: Path, target: Path, times: int) -> None:
    with av.open(str(target), "w") as out:
        for turn in range(times):
            with av.open(str(source)) as clip:
                stream = out.streams[0] if turn else out.add_stream_from_template(clip.streams[0])
                for packet in (packet for packet in clip.demux() if packet.size):
                    shift = int(Fraction(10 * turn) / packet.time_base)
                    packet.pts, packet.dts, packet.stream = (packet.pts or 0) + shift, (packet.dts or 0) + shift, stream
                    out.mux(packet)


@contextmanager
def _clips(options: Options, heights: tuple[int, ...], lengths: tuple[int, ...]) -> Iterator[list[Path]]:
    if options.clips:
        yield [options.clips / name for name in list_clips(options.clips)]
        return
    with TemporaryDirectory() as scratch:
        for height in heights:
            _film(source := Path(scratch, "source.mp4"), height)
            for seconds in lengths:
                _loop(source, Path(scratch, f"{seconds}s-{height}p.mp4"), seconds // 10)
        yield sorted(Path(scratch).glob("*p.mp4"))


def _middles(total: float) -> list[int]:
    return sorted({int((i + 0.5) * total / COUNT) for i in range(COUNT)})


def _opencv(cv2: Any, seeks: bool, path: Path, shape: tuple[int, int]) -> list[Any]:
    video, frames = cv2.VideoCapture(str(path)), []
    for number in _middles(video.get(cv2.CAP_PROP_FRAME_COUNT)):
        if seeks:
            video.set(cv2.CAP_PROP_POS_FRAMES, number)
        while video.get(cv2.CAP_PROP_POS_FRAMES) < number and video.grab():
            pass
        if (frame := video.read()[1]) is not None:
            frames.append(cv2.cvtColor(cv2.resize(frame, shape, interpolation=cv2.INTER_AREA), cv2.COLOR_BGR2RGB))
    return frames


def _decord(decord: Any, path: Path, shape: tuple[int, int]) -> Any:
    video = decord.VideoReader(str(path), width=shape[0], height=shape[1])
    return video.get_batch(_middles(len(video))).asnumpy()


def _torchcodec(decoders: Any, path: Path, shape: tuple[int, int]) -> Any:
    video = decoders.VideoDecoder(path, num_ffmpeg_threads=0)
    return F.interpolate(video.get_frames_at(_middles(len(video))).data, shape[::-1], mode="bilinear", antialias=True)


def _readers() -> dict[str, Reader]:
    try:
        cv2 = import_module("cv2")
    except ImportError:
        raise Unavailable("install opencv-python-headless, and if you like decord and torchcodec") from None
    readers: dict[str, Reader] = {
        "opencv-seek": partial(_opencv, cv2, True),
        "opencv-grab": partial(_opencv, cv2, False),
    }
    for name, module, read in (("decord", "decord", _decord), ("torchcodec", "torchcodec.decoders", _torchcodec)):
        with suppress(ImportError, OSError, RuntimeError):
            readers[name] = partial(read, import_module(module))
    return readers


def _shape(path: Path, patch: int = PATCH) -> tuple[int, int]:
    height, width, _ = sample_frames([path], 1, SIZE, patch)[0].shape
    return width, height


def frames(options: Options) -> Iterator[Row]:
    readers = _readers()
    with _clips(options, (720, 1080), (10, 60)) as clips:
        for clip in clips:
            jobs = {name: partial(read, clip, _shape(clip)) for name, read in readers.items()}
            once = {name: seconds_per_call(job) for name, job in jobs.items()}
            fastest = min(once, key=once.__getitem__)
            ours, theirs = median_seconds(partial(sample_frames, [clip], COUNT, SIZE, PATCH), jobs[fastest], rounds=2)
            yield row(
                f"frames-{clip.stem}", ours, theirs, "s", fastest=fastest, over_seek_loop=once["opencv-seek"] / ours
            )


def extraction(options: Options) -> Iterator[Row]:
    yield _extraction("extraction", Vision(), options)
    yield _extraction("extraction-dinov2", Vision(backbone="facebook/dinov2-small"), options)


def _extraction(name: str, vision: Vision, options: Options) -> Row:
    """Ours on Ray workers into the cache, as the stage does; the baseline in one process with every thread."""
    read = _readers()["opencv-grab"]
    with _clips(options, (720,), (10,)) as clips, TemporaryDirectory() as scratch, ray_cluster():
        clips, folder = (clips * 8)[: max(8, len(clips))], Path(scratch)
        fit_extractor([[clip] for clip in clips], vision, Parts(), folder / "extractor", select_device())
        extractor, cache = Extractor(folder / "extractor", select_device()), FeatureCache(Folder(folder / "cache"))
        backbone = extractor.backbone
        shapes = {clip: _shape(clip, backbone.patch) for clip in clips}
        float32 = AutoModel.from_pretrained(locate_backbone(folder / "extractor")).to(backbone.device)
        float32 = getattr(float32, "vision_model", float32)

        def ours() -> None:
            shutil.rmtree(folder / "cache", ignore_errors=True)
            extract_into_cache({f"{i:02}": [(clip, "")] for i, clip in enumerate(clips)}, folder / "extractor", cache)

        @torch.no_grad()
        def theirs() -> None:
            for i, clip in enumerate(clips):
                pixels = torch.from_numpy(np.stack(read(clip, shapes[clip]))).to(backbone.device).permute(0, 3, 1, 2)
                output = float32(pixel_values=(pixels - backbone.mean) / backbone.std, **backbone.options)
                np.save(folder / f"{i}.npy", output.pooler_output.cpu().numpy())

        first_call, mine, plain = map(seconds_per_call, (ours, ours, theirs))
        cosines = []
        for i in range(len(clips)):
            found, expected = cache[f"{i:02}"][:, : extractor.spec.dim].astype(np.float32), np.load(folder / f"{i}.npy")
            if found.shape == expected.shape:
                cosines += F.cosine_similarity(torch.from_numpy(found), torch.from_numpy(expected)).tolist()
    more = {"first_call_seconds": first_call, "mean_cosine": float(np.mean(cosines)), "least_cosine": min(cosines)}
    return row(name, len(clips) / mine, len(clips) / plain, "videos/s", **more)
