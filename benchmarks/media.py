"""Frames and features from video files, against OpenCV, decord and torchcodec as far as they are installed."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import partial
from importlib import import_module
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import av
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.nn import functional as F
from transformers import AutoModel

from benchmarks.timing import Options, Row, Unavailable, median_seconds, row, seconds_per_call
from poet.catalog.media_finder import list_clips
from poet.cluster.connection import ray_cluster
from poet.cluster.tasks import extract_into_cache
from poet.features.store import FeatureCache
from poet.settings import Parts, Vision
from poet.utils.devices import select_device
from poet.utils.storage import Folder
from poet.vision.extractor import Extractor, fit_extractor
from poet.vision.frames import sample_frames
from poet.vision.spec import locate_backbone

FRAMES = 30  # sampled from each clip
FRAME_SIZE = 224
PATCH_SIZE = 14
FRAME_RATE = 30
SOURCE_SECONDS = 10  # longer clips repeat one of this length
BT_601 = 6  # FFmpeg's number for the colour space
MIN_CLIPS_TO_EXTRACT = 8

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
    """Time feature extraction from files, with the default backbone and with DINOv2."""
    yield _time_extraction("extraction", Vision(), options)
    yield _time_extraction("extraction-dinov2", Vision(backbone="facebook/dinov2-small"), options)


def _time_extraction(name: str, vision: Vision, options: Options) -> Row:
    """Ours runs on Ray workers into the cache, as the stage does. The baseline is one process with every thread."""
    read = _baseline_readers()["opencv-grab"]
    with _clips(options, heights=(720,), durations=(10,)) as files, TemporaryDirectory() as scratch, ray_cluster():
        clip_count = max(MIN_CLIPS_TO_EXTRACT, len(files))
        clips = {f"{number:02}": clip for number, clip in enumerate(islice(cycle(files), clip_count))}
        folder = Path(scratch)
        extractor_folder = folder / "extractor"
        cache_folder = folder / "cache"

        fit_extractor([[clip] for clip in clips.values()], vision, Parts(), extractor_folder, select_device())
        extractor = Extractor(extractor_folder, select_device())
        cache = FeatureCache(Folder(cache_folder))
        backbone = extractor.backbone
        shapes = {clip: _frame_shape(clip, backbone.patch_size) for clip in clips.values()}
        plain_model = AutoModel.from_pretrained(locate_backbone(extractor_folder)).to(backbone.device)  # in float32
        plain_model = getattr(plain_model, "vision_model", plain_model)

        def ours() -> None:
            shutil.rmtree(cache_folder, ignore_errors=True)
            extract_into_cache({key: [(clip, "")] for key, clip in clips.items()}, extractor_folder, cache)

        @torch.no_grad()
        def baseline() -> None:
            for key, clip in clips.items():
                pixels = torch.from_numpy(np.stack(read(clip, shapes[clip]))).to(backbone.device).permute(0, 3, 1, 2)
                output = plain_model(pixel_values=(pixels - backbone.mean) / backbone.std, **backbone.options)
                np.save(folder / f"{key}.npy", output.pooler_output.cpu().numpy())

        first_call_seconds = seconds_per_call(ours)
        our_seconds = seconds_per_call(ours)
        baseline_seconds = seconds_per_call(baseline)

        cosines = []
        for key in clips:
            actual = cache[key][:, : extractor.spec.dim].astype(np.float32)
            expected = np.load(folder / f"{key}.npy")
            if actual.shape == expected.shape:
                cosines += F.cosine_similarity(torch.from_numpy(actual), torch.from_numpy(expected)).tolist()
    return row(
        name,
        clip_count / our_seconds,
        clip_count / baseline_seconds,
        "videos/s",
        first_call_seconds=first_call_seconds,
        mean_cosine=float(np.mean(cosines)),
        least_cosine=min(cosines),
    )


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
