"""Samples frames from a product's videos and photos: upright, undistorted, in sRGB and evenly spread."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from poet.errors import MediaError
from poet.utils.files import decode_filename
from poet.utils.storage import Location, local_copy
from poet.vision.colour import ColourTags, profiled_to_srgb, tagged_to_srgb
from poet.vision.distinct import distinct_frames
from poet.vision.video import MAX_PIXELS, Fit, Picture, Video, colour_tags, has_video_track

PHOTO_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF", "HEIF")
MAX_GIGABYTES = 100
MAX_ELONGATION = 16
TOO_ELONGATED = f"one side is more than {MAX_ELONGATION} times the other"

_READ_ERRORS = (MediaError, EOFError, OSError, SyntaxError, ValueError, Image.DecompressionBombError)

if Image.MAX_IMAGE_PIXELS:  # None means that the program has lifted Pillow's limit
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
register_heif_opener(thumbnails=False)  # FFmpeg would read an iPhone's photo as its first tile


class UnreadFile(NamedTuple):
    """A file that gave no frame, and why."""

    position: int  # among the product's files
    name: str
    reason: str
    is_access_error: bool = False  # the reason does not lie in the file's content, so another try may go better

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


class Frames(list[Picture]):
    """A product's pictures, and the files that gave none."""

    def __init__(self, pictures: Iterable[Picture] = (), unread: Sequence[UnreadFile] = ()) -> None:
        super().__init__(pictures)
        self.unread = unread


def sample_frames(
    paths: Sequence[Location], count: int, size: int | None = None, multiple: int = 1, distinct: int | None = None
) -> Frames:
    """Return up to `count` pictures, in the files' order, resized as `fit_to_area` says.

    No picture is repeated: a photo gives one, and a clip of 3 frames gives 3. With `distinct`, at most that many of
    each video's frames are kept, which are chosen by their content.
    Raises MediaError if there are files and none can be read. An error of S3's, such as Forbidden, is raised as it is.
    """
    if not paths:
        return Frames()
    sampler = _FrameSampler(paths, partial(fit_to_area, size=size, multiple=multiple))
    return sampler.sample(count, distinct)


def fit_to_area(width: float, height: float, size: int | None, multiple: int) -> tuple[int, int]:
    """Return the width and height that show a whole picture in about `size` x `size` pixels, or unscaled for None.

    Scaled sides are multiples of `multiple`, a backbone's patch size. Raises MediaError for a very long picture.
    """
    if size is None:
        return round(width), round(height)
    if max(width, height) > MAX_ELONGATION * min(width, height):
        raise MediaError(TOO_ELONGATED)
    scale = size / math.sqrt(width * height) / multiple
    columns = max(1, round(width * scale))
    rows = max(1, round(height * scale))
    return columns * multiple, rows * multiple


def is_media(path: Path) -> bool:
    """Return whether the file's header is a photo's or a video's, whatever its name."""
    try:
        Photo(path)
    except UnidentifiedImageError:
        return has_video_track(path)
    except _READ_ERRORS:
        return False
    return True


class Photo:
    """A photo as a viewer shows it: upright, on white and in sRGB.

    It gives one frame. A picture too long to be resized whole, such as a shop's detail page, gives square crops.
    """

    def __init__(self, path: Path) -> None:
        """Read the header. Raises UnidentifiedImageError if the file is no photo, and MediaError if it is too large."""
        self.path = path
        with Image.open(path, formats=PHOTO_FORMATS) as image:
            short_side, long_side = sorted(image.size)
        if short_side * long_side > MAX_PIXELS:
            raise MediaError(f"more than {MAX_PIXELS:,} pixels")
        self.is_long = long_side > MAX_ELONGATION * short_side
        self.frame_count = long_side // short_side if self.is_long else 1

    def read(self, count: int, fit: Fit) -> list[Picture]:
        """Return the photo, or `count` crops of a long one, at the size that `fit` gives."""
        with Image.open(self.path, formats=PHOTO_FORMATS) as image:
            ImageOps.exif_transpose(image, in_place=True)
            profile = image.info.get("icc_profile")
            tags = None if profile else _photo_tags(image, self.path)
            opaque = _flatten(image)
            crops = _square_crops(opaque, count) if self.is_long else [opaque]
            resized = [crop.resize(fit(*crop.size), Image.Resampling.BICUBIC, reducing_gap=3) for crop in crops]
        # Colours are converted last, when there are few pixels left.
        return [_to_srgb(crop, profile, tags) for crop in resized]


def _photo_tags(image: Image.Image, path: Path) -> ColourTags | None:
    """Return the tags of a HEIC or AVIF photo, which may state its colours as a video does, in place of a profile."""
    if nclx := image.info.get("nclx_profile"):
        return ColourTags(nclx["color_primaries"], nclx["transfer_characteristics"])
    return colour_tags(path) if image.format == "AVIF" else None  # Pillow does not pass on an AVIF's


def _flatten(image: Image.Image) -> Image.Image:
    """Return the image on white, with 8 bits, in the mode that its profile describes: RGB, L or CMYK."""
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))  # convert() would clip it
    mode = {"CMYK": "CMYK", "L": "L", "LA": "L"}.get(image.mode, "RGB")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _square_crops(image: Image.Image, count: int) -> list[Image.Image]:
    """Cut a square from the middle of each of `count` equal stretches of the image's length."""
    side, length = sorted(image.size)
    starts = [round((index + 0.5) * length / count - side / 2) for index in range(count)]
    if image.height > image.width:
        return [image.crop((0, start, side, start + side)) for start in starts]
    return [image.crop((start, 0, start + side, side)) for start in starts]


def _to_srgb(image: Image.Image, profile: bytes | None, tags: ColourTags | None) -> Picture:
    if profile:
        image = profiled_to_srgb(image, profile)
    pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return tagged_to_srgb(pixels, tags) if tags and tags.needs_conversion else pixels


class _FrameSampler:
    """Shares frames out among one product's files, which it knows by their positions."""

    def __init__(self, paths: Sequence[Location], fit: Fit) -> None:
        self.paths = paths
        self.fit = fit
        self.files: dict[int, Photo | Video] = {}
        self.unread: list[UnreadFile] = []
        self.decoded: dict[tuple[int, int], list[Picture]] = {}  # by position and share

    def sample(self, count: int, distinct: int | None) -> Frames:
        with ExitStack() as copies:
            for position, location in enumerate(self.paths):
                with self._left_out_on_error(position):
                    self.files[position] = _open_media(copies.enter_context(local_copy(location)))
            shares = _share_out(self.files, count)
            while not all(self._decode(position, share) for position, share in shares.items()):
                shares = _share_out(self.files, count)  # again, without the file that failed to decode
        if not self.files:
            raise MediaError("; ".join(map(str, sorted(self.unread))))

        for position in self.files.keys() - shares.keys():
            file = self.files[position]
            if isinstance(file, Photo) and file.is_long:
                self._leave_out(position, TOO_ELONGATED)
            else:
                self._leave_out(position, f"there are more files than frames to read ({count})")

        frames = Frames(unread=sorted(self.unread))
        for position, share in sorted(shares.items()):
            pictures = self.decoded[position, share]
            if distinct and isinstance(self.files[position], Video):
                pictures = distinct_frames(pictures, distinct)
            frames.extend(pictures)
        return frames

    def _decode(self, position: int, share: int) -> bool:
        """Decode a file's share of the frames, unless that is done. Return whether it could be."""
        if (position, share) not in self.decoded:
            with self._left_out_on_error(position):
                self.decoded[position, share] = self.files[position].read(share, self.fit)
        return position in self.files

    @contextmanager
    def _left_out_on_error(self, position: int) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            self._leave_out(position, "no such file", is_access_error=True)
        except _READ_ERRORS as error:
            self._leave_out(position, str(error), is_access_error=getattr(error, "errno", None) is not None)

    def _leave_out(self, position: int, reason: str, is_access_error: bool = False) -> None:
        self.files.pop(position, None)
        name = decode_filename(PurePath(self.paths[position]).name)
        self.unread.append(UnreadFile(position, name, reason, is_access_error))


def _open_media(path: Path) -> Photo | Video:
    if not path.is_file():
        raise FileNotFoundError
    size = path.stat().st_size
    if size == 0:
        raise MediaError("the file is empty")
    if size > MAX_GIGABYTES * 10**9:
        raise MediaError(f"more than {MAX_GIGABYTES} GB")
    try:
        return Photo(path)
    except UnidentifiedImageError:
        return Video(path)


def _share_out(files: dict[int, Photo | Video], count: int) -> dict[int, int]:
    """Return how many frames to take from each file that gets any.

    Each file gets one, videos first. The frames that are left go in turn to the files that have more.
    """
    videos = [position for position, file in files.items() if isinstance(file, Video)]
    photos = [position for position, file in files.items() if isinstance(file, Photo) and not file.is_long]
    chosen = _pick_evenly(videos, count)
    chosen += _pick_evenly(photos, count - len(chosen))
    if not chosen:  # a long picture is mostly text and size charts, so it is read only where there is nothing else
        chosen = _pick_evenly(list(files), count)

    shares = dict.fromkeys(chosen, 1)
    for _ in range(count - len(shares)):
        with_more = [position for position, share in shares.items() if share < files[position].frame_count]
        if not with_more:
            break
        shares[min(with_more, key=shares.__getitem__)] += 1
    return shares


def _pick_evenly(positions: list[int], count: int) -> list[int]:
    """Return at most `count` of the positions, evenly spaced from the first on."""
    count = min(count, len(positions))
    return [positions[index * len(positions) // count] for index in range(count)]
