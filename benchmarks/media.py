"""Frames and features from video files, against OpenCV, decord and torchcodec as far as they are installed."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import av
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from transformers import AutoModel

from benchmarks.timing import Options, Row, Unavailable, compare_rates, median_seconds, row, seconds_per_call
from poet.catalog.media_finder import list_clips
from poet.cluster.connection import ray_cluster
from poet.cluster.tasks import extract_into_cache
from poet.features.store import FeatureCache
from poet.settings import Parts, Vision
from poet.utils.devices import select_device
from poet.utils.storage import Folder
from poet.vision.backbone import Backbone
from poet.vision.extractor import Extractor, fit_extractor
from poet.vision.frames import sample_frames
from poet.vision.spec import find_backbone, locate_backbone
from poet.workspace.choices import DISTINCT_FRAMES

FRAMES = 30  # sampled from each clip
FRAME_SIZE = 224
PATCH_SIZE = 14
FRAME_RATE = 30
SOURCE_SECONDS = 10  # longer clips repeat one of this length
BT_601 = 6  # FFmpeg's number for the colour space
COPIES = os.cpu_count() or 1
BACKBONE_FRAMES = 8

Shape = tuple[int, int]  # width and height
Reader = Callable[[Path, Shape], Any]


def frames(options: Options) -> Iterator[Row]:
    """Time the sampling of each clip's frames, against whichever other reader is the fastest on that clip."""
    readers = _baseline_readers()
    with _clips(options, heights=(720, 1080), durations=(10, 60)) as clips:
        for clip in clips:
            shape = _frame_shape(clip)
            jobs = {name: partial(read, clip, shape) for name, read in readers.items()}
            first_seconds = {name: seconds_per_call(job) for name, job in jobs.items()}
            fastest = min(first_seconds, key=first_seconds.__getitem__)

            our_job = partial(sample_frames, [clip], FRAMES, FRAME_SIZE, PATCH_SIZE)
            ours, baseline = median_seconds(our_job, jobs[fastest], rounds=2)
            over_seek_loop = first_seconds["opencv-seek"] / ours
            yield row(f"frames-{clip.stem}", ours, baseline, "s", fastest=fastest, over_seek_loop=over_seek_loop)


def extraction(options: Options) -> Iterator[Row]:
    """Time a shop's extraction from files, against OpenCV and the same backbone in float32 on every sampled frame.

    Ours runs on Ray workers into the cache, as the stage does. The baseline is one process with every thread.
    """
    read = _baseline_readers()["opencv-grab"]
    vision = Vision(distinct_frames=DISTINCT_FRAMES)
    with _clips(options, heights=(720,), durations=(10,)) as files, TemporaryDirectory() as scratch, ray_cluster():
        folder = Path(scratch)
        extractor_folder = folder / "extractor"
        cache_folder = folder / "cache"
        fit_extractor([[file] for file in files], vision, Parts(), extractor_folder, select_device())
        extractor = Extractor(extractor_folder, select_device())
        plain_vectors = _plain_backbone(locate_backbone(extractor_folder), extractor.backbone)
        shapes = {file: _frame_shape(file, extractor.backbone.patch_size) for file in files}

        # Every worker gets each file, so that all are busy until the end.
        copies = {f"{copy}-{number}": [(file, "")] for copy in range(COPIES) for number, file in enumerate(files)}
        cache = FeatureCache(Folder(cache_folder))
        expected = {}

        def ours() -> None:
            shutil.rmtree(cache_folder, ignore_errors=True)
            extract_into_cache(copies, extractor_folder, cache)

        def baseline() -> None:
            for file in files:
                expected[file] = plain_vectors(read(file, shapes[file])).mean(0)

        first_call_seconds = seconds_per_call(ours)
        our_rate = len(copies) / seconds_per_call(ours)
        baseline_rate = len(files) / seconds_per_call(baseline)
        features = [torch.from_numpy(cache[f"0-{number}"]).float() for number in range(len(files))]

    means = torch.stack([rows[:, : extractor.spec.dim].mean(0) for rows in features])
    cosines = F.cosine_similarity(means, torch.stack(list(expected.values())))
    yield row(
        "extraction",
        our_rate,
        baseline_rate,
        "videos/s",
        first_call_seconds=first_call_seconds,
        frames_encoded=fmean(map(len, features)),
        mean_cosine=cosines.mean().item(),
        least_cosine=cosines.min().item(),
    )


def backbone(options: Options) -> Iterator[Row]:
    """Time the default backbone frame for frame, against transformers in float32."""
    vision = Vision()
    folder = find_backbone(vision.backbone, vision.revision)
    ours = Backbone(folder, select_device())
    pictures = [_textured_wall((vision.size, vision.size), seed) for seed in range(BACKBONE_FRAMES)]
    baseline = partial(_plain_backbone(folder, ours), pictures)
    yield compare_rates("backbone", partial(ours, pictures), baseline, len(pictures), "frames/s")


def _plain_backbone(folder: Path, ours: Backbone) -> Callable[[list[Any]], Tensor]:
    """Return a function from pictures to their vectors, through transformers' defaults."""
    model = AutoModel.from_pretrained(folder).vision_model.to(ours.device)

    @torch.no_grad()
    def vectors(pictures: list[Any]) -> Tensor:
        pixels = torch.from_numpy(np.stack(pictures)).to(ours.device).permute(0, 3, 1, 2)
        return model(pixel_values=(pixels - ours.mean) / ours.std, **ours.options).pooler_output.cpu()

    return vectors


def _frame_shape(path: Path, patch_size: int = PATCH_SIZE) -> Shape:
    """Return the shape that Poet resizes a clip's frames to."""
    height, width, _ = sample_frames([path], 1, FRAME_SIZE, patch_size)[0].shape
    return width, height


def _baseline_readers() -> dict[str, Reader]:
    """Return the readers that are installed. Raises Unavailable without OpenCV."""
    try:
        cv2 = import_module("cv2")
    except ImportError:
        raise Unavailable("install opencv-python-headless, and if you like decord and torchcodec") from None
    readers: dict[str, Reader] = {
        "opencv-seek": partial(_read_with_opencv, cv2, seeks=True),
        "opencv-grab": partial(_read_with_opencv, cv2, seeks=False),
    }
    with suppress(ImportError, OSError, RuntimeError):
        readers["decord"] = partial(_read_with_decord, import_module("decord"))
    with suppress(ImportError, OSError, RuntimeError):
        readers["torchcodec"] = partial(_read_with_torchcodec, import_module("torchcodec.decoders"))
    return readers


def _read_with_opencv(cv2: Any, path: Path, shape: Shape, *, seeks: bool) -> list[Any]:
    video = cv2.VideoCapture(str(path))
    pictures = []
    for number in _frame_numbers(video.get(cv2.CAP_PROP_FRAME_COUNT)):
        if seeks:
            video.set(cv2.CAP_PROP_POS_FRAMES, number)
        while video.get(cv2.CAP_PROP_POS_FRAMES) < number and video.grab():
            pass
        _, frame = video.read()
        if frame is not None:
            resized = cv2.resize(frame, shape, interpolation=cv2.INTER_AREA)
            pictures.append(cv2.cvtColor(resized, cv2.COLOR_BGR2RGB))
    return pictures


def _read_with_decord(decord: Any, path: Path, shape: Shape) -> Any:
    width, height = shape
    video = decord.VideoReader(str(path), width=width, height=height)
    return video.get_batch(_frame_numbers(len(video))).asnumpy()


def _read_with_torchcodec(decoders: Any, path: Path, shape: Shape) -> Any:
    width, height = shape
    video = decoders.VideoDecoder(path, num_ffmpeg_threads=0)
    pictures = video.get_frames_at(_frame_numbers(len(video))).data
    return F.interpolate(pictures, (height, width), mode="bilinear", antialias=True)


def _frame_numbers(total: float) -> list[int]:
    """Return the middle frame of each of `FRAMES` equal spans."""
    return sorted({int((span + 0.5) * total / FRAMES) for span in range(FRAMES)})


@contextmanager
def _clips(options: Options, heights: tuple[int, ...], durations: tuple[int, ...]) -> Iterator[list[Path]]:
    """Yield the clips that the options name, or else a generated one of each height and duration in seconds."""
    if options.clips:
        yield [options.clips / name for name in list_clips(options.clips)]
        return
    with TemporaryDirectory() as scratch:
        source = Path(scratch, "source.mp4")
        for height in heights:
            _write_video(source, height)
            for seconds in durations:
                _repeat_video(source, Path(scratch, f"{seconds}s-{height}p.mp4"), seconds // SOURCE_SECONDS)
        yield sorted(Path(scratch).glob("*p.mp4"))


def _write_video(path: Path, height: int) -> None:
    """Write a pan over a textured wall, at a shop video's bit rate."""
    width = height * 16 // 9
    wall = _textured_wall((width + 640, height + 320), seed=height)  # with room for the pan
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, {"preset": "veryfast"})
        stream.width = width
        stream.height = height
        stream.bit_rate = width * height * 2
        stream.thread_type = "FRAME"
        stream.codec_context.colorspace = BT_601  # as PyAV encodes it; readers differ on a clip that does not say
        for number in range(SOURCE_SECONDS * FRAME_RATE):
            top = number
            left = 2 * number
            picture = np.ascontiguousarray(wall[top : top + height, left : left + width])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())


def _textured_wall(shape: Shape, seed: int) -> NDArray[np.uint8]:
    """Return the sum of three layers of noise, each finer and fainter than the one before."""
    width, height = shape
    rng = np.random.default_rng(seed)
    wall = np.zeros((height, width, 3), np.uint8)
    for rows, divisor in ((9, 2), (60, 3), (400, 6)):
        noise = Image.fromarray(rng.integers(0, 256, (rows, 2 * rows, 3), np.uint8))
        wall += np.asarray(noise.resize(shape, Image.Resampling.BICUBIC)) // divisor
    return wall


def _repeat_video(source: Path, target: Path, times: int) -> None:
    """Write a video several times over, without encoding it again."""
    with av.open(str(target), "w") as output:
        for repeat in range(times):
            with av.open(str(source)) as clip:
                stream = output.streams[0] if repeat else output.add_stream_from_template(clip.streams[0])
                for packet in clip.demux():
                    if not packet.size:
                        continue
                    shift = int(Fraction(SOURCE_SECONDS * repeat) / packet.time_base)
                    packet.pts = (packet.pts or 0) + shift
                    packet.dts = (packet.dts or 0) + shift
                    packet.stream = stream
                    output.mux(packet)
