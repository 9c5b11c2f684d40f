"""Pages that are one file: templates that escape what they show, and pictures as data URIs."""

import base64
import io
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined
from PIL import Image

JPEG_QUALITY = 80


def render(package: str, template: str, **values: Any) -> str:
    """Fill in a Jinja template that lies in a package. Values are escaped, and a missing one is an error."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    source = (files(package) / template).read_text("utf-8")
    return environment.from_string(source).render(values)


def data_uri(kind: str, content: io.BytesIO) -> str:
    """Return an encoded image as a data URI. `kind` is its MIME subtype, such as "png"."""
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def jpeg_uri(image: Image.Image) -> str:
    """Return a picture as the data URI of a JPEG."""
    content = io.BytesIO()
    image.save(content, "JPEG", quality=JPEG_QUALITY)
    return data_uri("jpeg", content)
