"""A photo as a viewer shows it: upright, on white and in sRGB."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from pillow_heif import register_heif_opener

from poet.errors import MediaError
from poet.vision.colour import ColourTags, profiled_to_srgb, tagged_to_srgb
from poet.vision.video import MAX_ELONGATION, MAX_PIXELS, Fit, Picture, colour_tags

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
