"""Pages that are one file: templates that escape what they show, and pictures as data URIs."""

import base64
import io
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined
from PIL import Image


def render(package: str, template: str, **values: Any) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string((files(package) / template).read_text("utf-8")).render(values)


def data_uri(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def jpeg_uri(image: Image.Image) -> str:
    image.save(content := io.BytesIO(), "JPEG", quality=80)
    return data_uri("jpeg", content)
