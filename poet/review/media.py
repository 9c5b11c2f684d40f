"""A product's files as a browser can show them. Only what decodes as a video or a photo ever leaves the server."""

import io
from pathlib import Path, PurePath
from typing import Literal

from PIL import Image

from poet.catalog.media_finder import VIDEO_SUFFIXES
from poet.errors import MediaError
from poet.utils.files import digest
from poet.utils.storage import as_location, download
from poet.vision.frames import sample_frames
from poet.vision.video import has_video_track

JPEG_QUALITY = 88


def kind_of(location: str) -> Literal["video", "photo"]:
    return "video" if PurePath(location).suffix.lower() in VIDEO_SUFFIXES else "photo"


def preview(location: str, size: int) -> bytes:
    """Return a photo, or a frame of a video, as an upright JPEG of about `size` x `size` pixels. Raises MediaError."""
    (picture,) = sample_frames([as_location(location)], count=1, size=size)
    content = io.BytesIO()
    Image.fromarray(picture).save(content, "JPEG", quality=JPEG_QUALITY)
    return content.getvalue()


def video_file(location: str, cache: Path) -> Path:
    """Return a video as a local file. One on S3 is downloaded into `cache`. Raises MediaError if it is no video."""
    file = as_location(location)
    if isinstance(file, str):
        file = cache / f"{digest(location)}{PurePath(location).suffix}"
        if not file.exists():
            download(location, file)
    if not (kind_of(location) == "video" and file.is_file() and has_video_track(file)):
        raise MediaError(f"{PurePath(location).name} is not a readable video")
    return file
