"""The frames of a product's media: upright, undistorted and evenly spread."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePath

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from poet.errors import MediaError
from poet.storage import Forbidden, Location, local_copy
from poet.vision.video import MAX_PIXELS, Fit, Picture, read_video

PHOTO_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF", "HEIF")
MAX_ELONGATION = 16
MAX_BYTES = 100 * 10**9

Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
register_heif_opener(thumbnails=False)  # FFmpeg would read an iPhone's photo as its first tile


def fitted(width: float, height: float, size: int | None, multiple: int) -> tuple[int, int]:
    """The whole picture's shape at an area of about size x size, in whole patches."""
    if size is None:
        return round(width), round(height)
    if max(width, height) > MAX_ELONGATION * min(width, height):
        raise MediaError(f"one side is more than {MAX_ELONGATION} times the other")
    scale = size / math.sqrt(width * height) / multiple
    return max(1, round(width * scale)) * multiple, max(1, round(height * scale)) * multiple


def sample_frames(paths: Sequence[Location], count: int, size: int | None = None, multiple: int = 1) -> list[Picture]:
    """Up to `count` RGB pictures. None is repeated: a photo gives one, a clip of 3 frames gives 3."""
    fit = partial(fitted, size=size, multiple=multiple)
    paths = [paths[i * len(paths) // count] for i in range(count)] if len(paths) > count else paths
    share, spare = divmod(count, len(paths))
    return [frame for i, path in enumerate(paths) for frame in _read(path, share + (i < spare), fit)]


def _read(location: Location, count: int, fit: Fit) -> list[Picture]:
    name = PurePath(location).name
    try:
        with local_copy(location) as path:
            if not path.is_file():
                raise FileNotFoundError
            if not 0 < (size := path.stat().st_size) <= MAX_BYTES:
                raise MediaError(f"more than {MAX_BYTES // 10**9} GB" if size else "the file is empty")
            try:
                return [_read_photo(path, fit)]
            except UnidentifiedImageError:
                return read_video(path, count, fit)
    except FileNotFoundError:
        raise MediaError(f"{name}: no such file") from None
    except (MediaError, Forbidden, EOFError, OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise MediaError(f"{name}: {error}") from None


def _read_photo(path: Path, fit: Fit) -> Picture:
    with Image.open(path, formats=PHOTO_FORMATS) as stored:
        if stored.width * stored.height > MAX_PIXELS:
            raise MediaError(f"more than {MAX_PIXELS:,} pixels")
        photo = ImageOps.exif_transpose(stored)
    if photo.mode.startswith("I;16"):
        photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))  # convert() would clip it
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return np.asarray(photo.convert("RGB").resize(fit(*photo.size), Image.Resampling.BICUBIC, reducing_gap=3))
