"""What a model that takes instructions is told about a product, and the file of a style note."""

import re
from collections.abc import Sequence
from pathlib import Path

from poet.catalog.readers import read_text
from poet.errors import PoetError
from poet.guard.constraints import Wishes
from poet.models.chat import MAX_STYLE_LENGTH
from poet.settings import Language, Text
from poet.text.aspects import Aspect
from poet.text.segmentation import has_chinese, language_of

MAX_ASPECTS = Text().max_aspects
MAX_ASPECT_LENGTH = 200
MAX_BYTES_PER_CHARACTER = 4

DETAILS: dict[Language, str] = {"en": "Detected details: {}", "zh": "识别出的细节：{}"}
KEYWORDS: dict[Language, str] = {"en": "Use each of these words: {}.", "zh": "必须包含这些词：{}。"}
LIMIT: dict[Language, str] = {"en": "Write at most {} characters.", "zh": "不超过{}个字。"}
STYLE: dict[Language, str] = {"en": "Follow this style:\n{}", "zh": "请遵循以下风格：\n{}"}

# Servers read <|im_end|>, <image> and [INST] as a new turn or a picture, wherever they stand.
_CONTROL_TOKEN_START = re.compile(r"<(?=[|｜/_a-z][^<>\s]*>)|\[(?=/?[A-Z_]{3,}\])")


def product_prompt(
    aspects: Sequence[Aspect], instruction: str, wishes: Wishes, language: Language, details: Sequence[str] = ()
) -> str:
    """Return the product's facts, the instruction, and the wishes that a model can follow.

    Banned words are left out, since naming them makes a small model write them.
    """
    lines = [list_aspects(aspects)]
    if details:
        lines.append(DETAILS[language].format(", ".join(details)))
    lines.append(instruction)
    if wishes.keywords:
        lines.append(KEYWORDS[language].format(", ".join(wishes.keywords)))
    if wishes.max_length:
        lines.append(LIMIT[language].format(wishes.max_length))
    if wishes.style:
        lines.append(STYLE[language].format(wishes.style))
    return as_plain_text("\n".join(filter(None, lines)))


def list_aspects(aspects: Sequence[Aspect]) -> str:
    """Return the aspects that a prompt has room for, on one line."""
    return " ".join("; ".join(map(str, _within_limits(aspects))).split())


def left_out_aspects(aspects: Sequence[Aspect]) -> list[str]:
    """Return the aspects that a prompt has no room for."""
    shown = _within_limits(aspects)
    return [str(aspect) for aspect in aspects if aspect not in shown]


def prompt_language(aspects: Sequence[Aspect], wishes: Wishes) -> Language:
    """Return the language of the aspects, or without any, that of the style note."""
    if not aspects:
        return language_of(wishes.style)
    return "zh" if has_chinese(list_aspects(aspects)) else "en"


def as_plain_text(text: str) -> str:
    """Return the text with a space in whatever looks like a chat template's control token."""
    return _CONTROL_TOKEN_START.sub(r"\g<0> ", text)


def read_style(path: Path, encoding: str | None = None) -> str:
    """Return the style note in a text file. Raises PoetError if there is none, or it is too long."""
    if not path.is_file():
        raise PoetError(f"--style takes a text file, and {path} is none")
    too_long = PoetError(f"{path.name} is too long; a style note has at most {MAX_STYLE_LENGTH:,} characters")
    if path.stat().st_size > MAX_BYTES_PER_CHARACTER * MAX_STYLE_LENGTH:
        raise too_long
    style = "\n".join(read_text(path, encoding).strip().splitlines())
    if not style or "\0" in style:
        raise PoetError(f"{path.name} holds no plain text")
    if len(style) > MAX_STYLE_LENGTH:
        raise too_long
    return style


def _within_limits(aspects: Sequence[Aspect]) -> list[Aspect]:
    return [aspect for aspect in aspects if len(str(aspect)) <= MAX_ASPECT_LENGTH][:MAX_ASPECTS]
