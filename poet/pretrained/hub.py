"""A vision-language model's files, by hub name."""

import re
from pathlib import Path

from poet.card import NO_WRITER, is_pretrained
from poet.errors import PoetError
from poet.hub import from_hub

# No code and no pickles. Of the other files, only the tokenizer's and the processor's.
PATTERNS = ["config.json", "model*.safetensors", "tokenizer*", "*.json", "*.txt", "*.jinja"]


def is_hub_name(name: str) -> bool:
    """OWNER/MODEL, unless OWNER is a folder here: then it is a path, even a mistyped one."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII)) and not Path(name).parent.exists()


def find_pretrained(name: str) -> Path:
    if not is_pretrained(from_hub(name, "main", PATTERNS[:1], PATTERNS[:1])):  # before gigabytes are fetched
        raise PoetError(f"{name} {NO_WRITER}")
    return from_hub(name, "main", PATTERNS, PATTERNS[:3])
