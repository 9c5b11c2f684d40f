"""Text to words and back: jieba for Chinese, words and punctuation for English."""

import logging
import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, Literal

from poet.settings import Language
from poet.text.special import UNKNOWN

SENTENCE_ENDS = frozenset("。！？.!?")
CLAUSE_ENDS = frozenset("，；、,;")

_HAN = re.compile(r"[\u3400-\u9fff]")
_ENGLISH_TOKEN = re.compile(r"\d+(?:[.,]\d+)+|\w+(?:['’]\w+)*|\S")
_NO_SPACE_BEFORE = frozenset(".,;:!?%)]®™°-/")
_NO_SPACE_AFTER = frozenset("([$€£-/")


def detect_language(texts: Iterable[str]) -> Language:
    has_han = [bool(_HAN.search(text)) for text in texts]
    return "zh" if 2 * sum(has_han) > len(has_han) else "en"


@cache
def jieba() -> Any:
    with warnings.catch_warnings(action="ignore"):  # its patterns raise SyntaxWarning on first import
        import jieba as library
    library.setLogLevel(logging.ERROR)
    # Built directly: its cache file saves no time, and would be read from the shared temp folder.
    library.dt.FREQ, library.dt.total = library.dt.gen_pfdict(library.dt.get_dict_file())
    library.dt.initialized = True
    return library


def tokenize(text: str, language: Language) -> list[str]:
    """Words and punctuation, in their own letter case."""
    cut = jieba().lcut if language == "zh" else _ENGLISH_TOKEN.findall
    tokens: list[str] = []
    for piece in unicodedata.normalize("NFC", text).split(UNKNOWN):
        tokens += [token for token in cut(piece) if not token.isspace()]
        tokens.append(UNKNOWN)
    return tokens[:-1]


def detokenize(tokens: Sequence[str], language: Language) -> str:
    text, previous = "", ""
    for token in tokens:
        if language == "zh":
            apart = _is_latin(previous[-1:]) and _is_latin(token[0])
        else:
            apart = bool(text) and token not in _NO_SPACE_BEFORE and previous not in _NO_SPACE_AFTER
            if not text or previous in SENTENCE_ENDS:
                token = token[0].upper() + token[1:]
        text, previous = text + " " * apart + token, token
    return text


def _is_latin(character: str) -> bool:
    return character.isascii() and character.isalnum()


def is_word(token: str) -> bool:
    return any(character.isalnum() for character in token)


def scoring_tokens(text: str, language: Language | Literal["none"]) -> list[str]:
    """What metrics count: the same for every model, in lower case and without punctuation."""
    if language == "none":
        return text.split()
    if language == "en":
        return re.findall(r"[a-z0-9]+", text.replace(UNKNOWN, " ").lower())
    return [token.lower() for token in tokenize(text, "zh") if token != UNKNOWN and is_word(token)]


@cache
def stop_words() -> frozenset[str]:
    return frozenset((files("poet.text") / "stop_words.txt").read_text(encoding="utf-8").split())


def whole_sentences(tokens: list[str], limit: int) -> list[str]:
    """At most `limit` tokens, ending where a sentence does, or failing that where a clause does."""
    if len(tokens) <= limit:
        return tokens
    for ends, keep_mark in ((SENTENCE_ENDS, True), (CLAUSE_ENDS, False)):
        if stops := [i for i in range(1, limit) if tokens[i] in ends]:
            return tokens[: stops[-1] + keep_mark]
    return tokens[:limit]
