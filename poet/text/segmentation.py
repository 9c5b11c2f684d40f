"""Splits text into words and phrases, and joins words back: jieba for Chinese, patterns for English."""

import logging
import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from importlib.resources import files
from itertools import accumulate, pairwise
from typing import Any, Literal

from poet.settings import Language
from poet.text.special import UNKNOWN

# Text to words and back: jieba for Chinese, words and punctuation for English.

SENTENCE_ENDS = frozenset("。！？.!?")
CLAUSE_ENDS = frozenset("，；、,;")

_HAN = re.compile(r"[\u3400-\u9fff]")
_LATIN_WORD = re.compile(r"[A-Za-z]+")
# Marks inside H&M, No.1, #1, e.g. and CK1-609 end no word and no sentence.
_ABBREVIATION = r"(?i:No\.\d+|(?:[a-z]\.){2,}|(?:approx|incl|excl)\.)|#\d+"
_ENGLISH_TOKEN = re.compile(rf"{_ABBREVIATION}|\d+(?:[.,]\d+)+|\w+(?:['’&]\w+)*|\S")
_LATIN_NAME = re.compile(r"(#\d+|[A-Za-z][A-Za-z0-9]*(?:[-&＆.'’][A-Za-z0-9]+)+)")
_NO_SPACE_BEFORE = frozenset(".,;:!?%)]®™°-/")
_NO_SPACE_AFTER = frozenset("([$€£-/")


def has_chinese(text: str) -> bool:
    return not text.isascii() and bool(_HAN.search(text))


def language_of(text: str) -> Language:
    """Chinese if it has as many Chinese characters as Latin words."""
    if not has_chinese(text):
        return "en"
    return "zh" if len(_HAN.findall(text)) >= len(_LATIN_WORD.findall(text)) else "en"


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
    return _cut(text, _chinese_tokens if language == "zh" else _ENGLISH_TOKEN.findall)


def _cut(text: str, cut: Callable[[str], Iterable[str]]) -> list[str]:
    tokens: list[str] = []
    for piece in unicodedata.normalize("NFC", text).split(UNKNOWN):
        tokens += [token for token in cut(piece) if not token.isspace()]
        tokens.append(UNKNOWN)
    return tokens[:-1]


def _chinese_tokens(text: str) -> Iterator[str]:
    for number, piece in enumerate(_LATIN_NAME.split(text)):
        yield from [piece] if number % 2 else jieba().lcut(piece)


def detokenize(tokens: Sequence[str], language: Language, spellings: Mapping[str, str] = {}) -> str:
    """`spellings` has the shop's own spacing and letter case, where they differ from the usual."""
    pairs = pairwise(["", *tokens])
    return "".join(spellings.get(_pair(*pair)) or _usual_spelling(*pair, language) for pair in pairs)


def _pair(previous: str, token: str) -> str:
    return f"{previous} {token}".lower()


@lru_cache(2**14)
def _usual_spelling(previous: str, token: str, language: Language) -> str:
    """The token, after a space if it takes one."""
    if language == "zh":
        return f" {token}" if _is_latin(previous[-1:]) and _is_latin(token[0]) else token
    if (not previous or previous in SENTENCE_ENDS) and token.islower():
        token = token[0].upper() + token[1:]
    is_apart = previous and token not in _NO_SPACE_BEFORE and previous not in _NO_SPACE_AFTER
    return f" {token}" if is_apart else token


def learn_spellings(texts: Iterable[str], language: Language, words: Mapping[str, str]) -> dict[str, str]:
    """For `detokenize`: how these texts mostly write a token after another, as the A in "cup A".

    `words` gives the spelling of each lower-case word that can be written.
    """
    seen = defaultdict[tuple[str, str], Counter[str]](Counter)
    for text in texts:
        rest = unicodedata.normalize("NFC", text)
        previous = ""
        for token in tokenize(rest, language):
            gap, _, rest = rest.partition(token)
            if previous in words and token.lower() in words and previous not in SENTENCE_ENDS | CLAUSE_ENDS:
                seen[words[previous], words[token.lower()]][f" {token}" if gap else token] += 1
            previous = token.lower()
    commonest = {pair: counts.most_common(1)[0][0] for pair, counts in seen.items()}
    return {_pair(*pair): own for pair, own in commonest.items() if own != _usual_spelling(*pair, language)}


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
    return [token.lower() for token in _cut(text, jieba().lcut) if token != UNKNOWN and is_word(token)]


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


# Where phrases end: what the hierarchical captioner's critic learns.

_MARKS = SENTENCE_ENDS | CLAUSE_ENDS
_ENGLISH_OPENERS = frozenset(
    """a an the and or but then while as that which who is are was were has have in on at with without to from for by
    into onto over under across around down up off through behind before after""".split()  # noqa: SIM905
)
# jieba's tags: a noun closes a phrase when a verb, preposition, conjunction or adverb follows.
_CLOSING_TAGS, _OPENING_TAGS = ("n", "vn", "f", "s", "t"), ("v", "p", "c", "d")


@cache
def _tags() -> dict[str, str]:
    with jieba().dt.get_dict_file() as dictionary:
        return {word: tag for word, _, tag in map(str.split, dictionary.read().decode().splitlines())}


def _breaks(word: str, following: str, language: Language) -> bool:
    if language == "en":
        return following.lower() in _ENGLISH_OPENERS and word.lower() not in _ENGLISH_OPENERS and is_word(word)
    tag, next_tag = (_tags().get(token, "n" if is_word(token) else "x") for token in (word, following))
    return tag.startswith(_CLOSING_TAGS) and next_tag.startswith(_OPENING_TAGS) and next_tag != "vn"


def phrase_ends(text: str, language: Language, labels: Sequence[int] = ()) -> list[bool]:
    """For each token of the text. Given labels count if there is one for each token, or each run between spaces."""
    tokens = tokenize(text, language)
    if pieces := labelled_pieces(text, language, labels):
        ends = {end for end, label in zip(accumulate(map(len, pieces)), labels, strict=True) if label}
        return [end in ends for end in accumulate(map(len, tokens))]
    inner = [word in _MARKS or _breaks(word, following, language) for word, following in pairwise(tokens)]
    return [*inner, True][: len(tokens)]


def labelled_pieces(text: str, language: Language, labels: Sequence[int]) -> list[str]:
    """The cut of the text that has a piece for each label, or nothing."""
    cuts = (text.split(), tokenize(text, language)) if labels else ()
    return next((pieces for pieces in cuts if len(pieces) == len(labels)), [])
