"""The frames of a product's videos and photos: upright, undistorted and evenly spread."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from poet.errors import MediaError
from poet.utils.files import decode_filename
from poet.utils.storage import Location, local_copy
from poet.vision.colour import ColourTags, profiled_to_srgb, tagged_to_srgb
from poet.vision.video import MAX_ELONGATION, MAX_PIXELS, Fit, Picture, Video, colour_tags, has_video_track

# A photo as a viewer shows it: upright, on white and in sRGB.

PHOTO_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF", "HEIF")

Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
register_heif_opener(thumbnails=False)  # FFmpeg would read an iPhone's photo as its first tile


class Photo:
    """Gives one frame. A picture too long to be resized whole, such as a shop's detail page, gives square pieces."""

    def __init__(self, path: Path) -> None:
        """Reads the header, and raises UnidentifiedImageError if the file is no photo."""
        self.path = path
        with Image.open(path, formats=PHOTO_FORMATS) as stored:
            short, long = sorted(stored.size)
        if short * long > MAX_PIXELS:
            raise MediaError(f"more than {MAX_PIXELS:,} pixels")
        self.is_long = long > MAX_ELONGATION * short
        self.frame_count = long // short if self.is_long else 1

    def read(self, count: int, fit: Fit) -> list[Picture]:
        with Image.open(self.path, formats=PHOTO_FORMATS) as stored:
            ImageOps.exif_transpose(stored, in_place=True)
            profile = stored.info.get("icc_profile")
            tags = None if profile else _tags(stored, self.path)
            photo = _opaque(stored)
            pieces = _squares(photo, count) if self.is_long else [photo]
            # Colours are converted last, when there are few pixels left.
            resized = [piece.resize(fit(*piece.size), Image.Resampling.BICUBIC, reducing_gap=3) for piece in pieces]
        return [_in_srgb(piece, profile, tags) for piece in resized]


def _tags(stored: Image.Image, path: Path) -> ColourTags | None:
    """HEIC and AVIF may state their colours as a video does, in place of a profile."""
    if nclx := stored.info.get("nclx_profile"):
        return ColourTags(nclx["color_primaries"], nclx["transfer_characteristics"])
    return colour_tags(path) if stored.format == "AVIF" else None  # Pillow does not pass on an AVIF's


def _opaque(photo: Image.Image) -> Image.Image:
    """In the mode that its profile describes: RGB, L or CMYK."""
    if photo.mode.startswith("I;16"):
        photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))  # convert() would clip it
    mode = {"CMYK": "CMYK", "L": "L", "LA": "L"}.get(photo.mode, "RGB")
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return photo if photo.mode == mode else photo.convert(mode)


def _squares(photo: Image.Image, count: int) -> list[Image.Image]:
    """From the middles of `count` equal stretches of its length."""
    side, length = sorted(photo.size)
    starts = [round((index + 0.5) * length / count - side / 2) for index in range(count)]
    if photo.height > photo.width:
        return [photo.crop((0, start, side, start + side)) for start in starts]
    return [photo.crop((start, 0, start + side, side)) for start in starts]


def _in_srgb(photo: Image.Image, profile: bytes | None, tags: ColourTags | None) -> Picture:
    if profile:
        photo = profiled_to_srgb(photo, profile)
    pixels = np.asarray(photo if photo.mode == "RGB" else photo.convert("RGB"))
    return tagged_to_srgb(pixels, tags) if tags and tags.needs_conversion else pixels


# The frames of a product's media: shared out among its files, upright, undistorted and evenly spread.

MAX_BYTES = 100 * 10**9

_READ_ERRORS = (MediaError, EOFError, OSError, SyntaxError, ValueError, Image.DecompressionBombError)


class UnreadFile(NamedTuple):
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


def fitted(width: float, height: float, size: int | None, multiple: int) -> tuple[int, int]:
    """The whole picture's shape at an area of about size x size, in whole patches."""
    if size is None:
        return round(width), round(height)
    if max(width, height) > MAX_ELONGATION * min(width, height):
        raise MediaError(f"one side is more than {MAX_ELONGATION} times the other")
    scale = size / math.sqrt(width * height) / multiple
    return max(1, round(width * scale)) * multiple, max(1, round(height * scale)) * multiple


def sample_frames(paths: Sequence[Location], count: int, size: int | None = None, multiple: int = 1) -> Frames:
    """Up to `count` sRGB pictures, in the files' order. None is repeated: a photo gives one, a clip of 3 frames 3.

    Raises MediaError if no file can be read. An error of S3's, such as Forbidden, is raised as it is.
    """
    fit = partial(fitted, size=size, multiple=multiple)
    files: dict[int, Photo | Video] = {}
    unread: list[UnreadFile] = []

    def leave_out(position: int, reason: str, is_access_error: bool = False) -> None:
        files.pop(position, None)
        unread.append(UnreadFile(position, decode_filename(PurePath(paths[position]).name), reason, is_access_error))

    @contextmanager
    def left_out_on_error(position: int) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            leave_out(position, "no such file", is_access_error=True)
        except _READ_ERRORS as error:
            leave_out(position, str(error), is_access_error=getattr(error, "errno", None) is not None)

    @cache
    def read(position: int, share: int) -> list[Picture]:
        with left_out_on_error(position):
            return files[position].read(share, fit)
        return []

    with ExitStack() as copies:
        for position, location in enumerate(paths):
            with left_out_on_error(position):
                files[position] = _open(copies.enter_context(local_copy(location)))
        shares = _shares(files, count)
        while not all(read(position, share) for position, share in shares.items()):
            shares = _shares(files, count)  # again, without the file that failed to decode
    if not files:
        raise MediaError("; ".join(map(str, sorted(unread))))
    for position in files.keys() - shares.keys():
        if _is_long(files[position]):
            leave_out(position, f"one side is more than {MAX_ELONGATION} times the other")
        else:
            leave_out(position, f"there are more files than frames to read ({count})")
    pictures = [picture for position, share in sorted(shares.items()) for picture in read(position, share)]
    return Frames(pictures, sorted(unread))


def is_media(path: Path) -> bool:
    """Whether the file's header is a photo's or a video's, whatever its name."""
    try:
        Photo(path)
    except UnidentifiedImageError:
        return has_video_track(path)
    except _READ_ERRORS:
        return False
    return True


def _open(path: Path) -> Photo | Video:
    if not path.is_file():
        raise FileNotFoundError
    size = path.stat().st_size
    if not 0 < size <= MAX_BYTES:
        raise MediaError(f"more than {MAX_BYTES // 10**9} GB" if size else "the file is empty")
    try:
        return Photo(path)
    except UnidentifiedImageError:
        return Video(path)


def _is_long(file: Photo | Video) -> bool:
    return isinstance(file, Photo) and file.is_long


def _shares(files: dict[int, Photo | Video], count: int) -> dict[int, int]:
    """How many frames to take from each file that gets any. Each gets one, videos first, and then the rest in turn."""
    videos = [position for position, file in files.items() if isinstance(file, Video)]
    photos = [position for position, file in files.items() if isinstance(file, Photo) and not file.is_long]
    chosen = _spread(videos, count)
    chosen += _spread(photos, count - len(chosen))
    # A long picture is mostly text and size charts, so it is read only where there is nothing else.
    shares = dict.fromkeys(chosen or _spread(list(files), count), 1)
    for _ in range(count - len(shares)):
        with_more = [position for position, share in shares.items() if share < files[position].frame_count]
        if not with_more:
            break
        shares[min(with_more, key=shares.__getitem__)] += 1
    return shares


def _spread(positions: list[int], count: int) -> list[int]:
    """At most `count` of them, evenly from the first on."""
    count = min(count, len(positions))
    return [positions[index * len(positions) // count] for index in range(count)]
