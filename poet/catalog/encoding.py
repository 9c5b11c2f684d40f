"""Opening a text file in the encoding that it was saved in."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TextIO

import chardet

from poet.errors import PoetError

BYTES_TO_DETECT = 16 * 2**20
UNICODE = ("utf-8", "utf-8-sig", "utf-16")
CHINESE = ("gb18030", "big5hkscs")
MIN_CONFIDENCE = 0.03  # below it, the detector often takes one Chinese encoding for the other

Opener = Callable[[], TextIO]


class EncodingError(PoetError):
    def __init__(self, path: Path, given: str | None = None) -> None:
        cause = f"{path.name} is not {given} text" if given else f"{path.name} is cut short or its encoding uncertain"
        super().__init__(
            f"{cause}; save it as UTF-8, or name a catalogue's encoding with --encoding (datasets.NAME.encoding), "
            "such as gb18030, big5 or cp1252"
        )


def text_opener(path: Path, given: str | None = None) -> Opener:
    """`given` is the encoding of a file that is not Unicode, so it does no harm when a later export is."""
    return partial(path.open, encoding=_encoding(path, given), newline="")


def _encoding(path: Path, given: str | None) -> str:
    with path.open("rb") as file:  # lines of ASCII say nothing about the encoding, and drown those that do
        sample = b"".join(line for line in file.readlines(BYTES_TO_DETECT) if not line.isascii())
    found = chardet.detect(
        sample, max_bytes=len(sample) + 1, compat_names=False, no_match_encoding=None, empty_input_encoding=None
    )
    guess = found["encoding"]
    if guess is None:
        return given or "utf-8"
    if guess == "utf-8" and _could_be_chinese(sample.decode(errors="replace")):
        if not given:
            raise EncodingError(path)
        return given
    if guess in UNICODE:
        return guess
    if given:
        return given
    if guess in CHINESE and found["confidence"] >= MIN_CONFIDENCE:
        return guess
    if guess == "cp1252" and "\ufffd" in sample.decode("gb18030", "replace"):  # or ÃÞ could as well be 棉
        return guess
    raise EncodingError(path)


def _could_be_chinese(text: str) -> bool:
    """One GB18030 word in twenty is valid UTF-8 too: 女装 gives two foreign letters that are part of no word."""
    runs = re.findall(r"[A-Za-z]*[^\x00-\x7f]+[A-Za-z]*", text)
    is_short_in_utf_8 = all("\x80" <= character < "\u0800" for run in runs for character in run)
    return is_short_in_utf_8 and any(len(run) > 1 and any(map(str.isalpha, run)) for run in runs)
