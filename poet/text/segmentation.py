"""Splits text into words and phrases, and joins words back: jieba for Chinese, patterns for English."""

import hashlib
import io
import logging
import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Literal

from poet.settings import Language
from poet.text.layout import BULLET, BULLET_MARK, LINE_BREAKS, PARAGRAPH, without_layout
from poet.text.special import UNKNOWN
from poet.utils.cache import cached_json

SENTENCE_ENDS = frozenset("。！？.!?")
CLAUSE_ENDS = frozenset("，；、,;")
SENTENCE_BREAKS = SENTENCE_ENDS | LINE_BREAKS  # a new sentence follows each
_PUNCTUATION = SENTENCE_ENDS | CLAUSE_ENDS
PHRASE_MARKS = _PUNCTUATION | LINE_BREAKS

_STOP_WORDS_FILE = Path(__file__).with_name("stop_words.txt")

_CHINESE_CHARACTER = re.compile(r"[\u3400-\u9fff]")
_LATIN_WORD = re.compile(r"[A-Za-z]+")

# A mark inside one of these tokens ends no word and no sentence.
_ENGLISH_TOKEN = re.compile(
    r"""
    (?i: No\.\d+                        # No.1
        | (?:[a-z]\.){2,}               # e.g.
        | (?:approx|incl|excl)\. )      # approx.
    | \#\d+                             # #1
    | \d+ (?:[.,]\d+)+                  # 2.5 and 1,000
    | \w+ (?:['’&]\w+)*                 # dress, men's and H&M
    | \S                                # any other mark
    """,
    re.VERBOSE,
)
# Names in Chinese text that jieba would cut apart.
_LATIN_NAME = re.compile(
    r"""(
        \#\d+                                               # #1
        | [A-Za-z][A-Za-z0-9]* (?:[-&＆.'’][A-Za-z0-9]+)+   # H&M and CK1-609
    )""",
    re.VERBOSE,
)

_WHOLE_SENTENCES = re.compile(r".*(?:[.!?](?=\s)|(?<!\d)[.!?]$|[。！？\n])", re.DOTALL)  # "2." may be half of 2.5

_NO_SPACE_BEFORE = frozenset(".,;:!?%)]®™°-/")
_NO_SPACE_AFTER = frozenset("([$€£-/") | LINE_BREAKS

_ENGLISH_PHRASE_OPENERS = frozenset(
    """a an the and or but then while as that which who is are was were has have in on at with without to from for by
    into onto over under across around down up off through behind before after""".split()  # noqa: SIM905
)
# jieba's part-of-speech tags. A noun closes a phrase when a verb, preposition, conjunction or adverb follows.
_NOUN_TAG = "n"
_VERBAL_NOUN_TAG = "vn"
_MARK_TAG = "x"
_CLOSING_TAGS = (_NOUN_TAG, _VERBAL_NOUN_TAG, "f", "s", "t")  # and nouns of direction, place and time
_OPENING_TAGS = ("v", "p", "c", "d")


def has_chinese(text: str) -> bool:
    """Return whether the text holds a Chinese character."""
    return not text.isascii() and bool(_CHINESE_CHARACTER.search(text))


def language_of(text: str) -> Language:
    """Return "zh" if the text has Chinese characters, at least as many as Latin words, and otherwise "en"."""
    if not has_chinese(text):
        return "en"
    return "zh" if len(_CHINESE_CHARACTER.findall(text)) >= len(_LATIN_WORD.findall(text)) else "en"


def is_word(token: str) -> bool:
    """Return whether a token holds a letter or a digit, which punctuation does not."""
    return any(character.isalnum() for character in token)


def is_latin(text: str) -> bool:
    """Return whether the text is made of ASCII letters and digits."""
    return text.isascii() and text.isalnum()


@cache
def stop_words() -> frozenset[str]:
    """Return the stop words of both languages, in lower case."""
    return frozenset(_STOP_WORDS_FILE.read_text(encoding="utf-8").split())


@cache
def jieba() -> Any:
    """Return the jieba module, with its dictionary loaded."""
    with warnings.catch_warnings(action="ignore"):  # its patterns raise SyntaxWarning on first import
        import jieba as library
    library.setLogLevel(logging.ERROR)
    _load_dictionary(library.dt)
    return library


def _load_dictionary(tokenizer: Any) -> None:
    """Initialise a jieba tokenizer. Its own cache file saves no time, and would be read from the shared temp folder."""
    with tokenizer.get_dict_file() as file:
        source = file.read()

    def parse() -> tuple[str, list[int], int]:
        counts, total = tokenizer.gen_pfdict(io.BytesIO(source))
        return " ".join(counts), list(counts.values()), total  # which loads faster than a mapping

    words, counts, tokenizer.total = cached_json("jieba", hashlib.sha256(source).hexdigest(), parse)
    tokenizer.FREQ = dict(zip(words.split(" "), counts, strict=True))
    tokenizer.initialized = True


def tokenize(text: str, language: Language) -> list[str]:
    """Return the text's words and punctuation in their own letter case, with a token for each line break."""
    split = _chinese_tokens if language == "zh" else _ENGLISH_TOKEN.findall
    tokens: list[str] = []
    for line in text.split("\n"):
        if words := _segment(line.removeprefix(BULLET_MARK), split):
            tokens += [BULLET if line.startswith(BULLET_MARK) else PARAGRAPH, *words]
    return tokens[1:] if tokens[:1] == [PARAGRAPH] else tokens


def token_spans(tokens: Sequence[str], text: str) -> list[tuple[int, int]]:
    """Return where each token starts and ends in its text. Of a line break, only a bullet's mark counts."""
    spans = []
    end = 0
    for token in map(str.strip, tokens):
        start = max(end, text.find(token, end))
        end = start + len(token)
        spans.append((start, end))
    return spans


def scoring_tokens(text: str, language: Language | Literal["none"]) -> list[str]:
    """Return the tokens that metrics count: the same for every model, in lower case and without punctuation.

    With the language "none", the text is only split at spaces.
    """
    if language == "none":
        return without_layout(text).split()
    if language == "en":
        return re.findall(r"[a-z0-9]+", text.replace(UNKNOWN, " ").lower())
    return [token.lower() for token in _segment(text, jieba().lcut) if token != UNKNOWN and is_word(token)]


def _segment(text: str, split: Callable[[str], Iterable[str]]) -> list[str]:
    """Apply `split`, but drop spaces and keep each literal <UNK> as one token."""
    tokens: list[str] = []
    for piece in unicodedata.normalize("NFC", text).split(UNKNOWN):
        tokens += [token for token in split(piece) if not token.isspace()]
        tokens.append(UNKNOWN)
    return tokens[:-1]


def _chinese_tokens(text: str) -> Iterator[str]:
    for index, piece in enumerate(_LATIN_NAME.split(text)):  # other text and names by turns
        if index % 2:
            yield piece
        else:
            yield from jieba().lcut(piece)


def detokenize(tokens: Sequence[str], language: Language, spellings: Mapping[str, str] | None = None) -> str:
    """Join tokens into text. `spellings`, from `learn_spellings`, has a shop's own spacing and letter case."""
    spellings = spellings or {}
    return "".join(
        spellings.get(_spelling_key(previous, token)) or _default_spelling(previous, token, language)
        for previous, token in pairwise(["", *tokens])
    )


def tokenize_reversibly(text: str, language: Language) -> tuple[list[str], Callable[[Sequence[str]], str]]:
    """Return a text's tokens, and a function that joins any of them with the text's own spacing and letter case."""
    tokens = tokenize(text, language)
    # By the tokens before it, too: one is not enough for the colons of "Flex: 1:1".
    written: dict[tuple[str, ...], str] = {}
    for trigram, spelling in zip(_trigrams(tokens), _as_written(tokens, text), strict=True):
        if trigram[1]:
            written.setdefault(trigram, spelling)
            written.setdefault(trigram[1:], spelling)

    def to_text(some_tokens: Sequence[str]) -> str:
        return "".join(
            written.get(trigram) or written.get(trigram[1:]) or _default_spelling(*trigram[1:], language)
            for trigram in _trigrams(some_tokens)
        )

    return tokens, to_text


def _trigrams(tokens: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    return zip(["", "", *tokens], ["", *tokens], tokens, strict=False)


def _as_written(tokens: Sequence[str], text: str) -> Iterator[str]:
    """Yield each token of a text, after a space if the text has one there."""
    text = unicodedata.normalize("NFC", text)
    for (previous, token), (start, _) in zip(pairwise([PARAGRAPH, *tokens]), token_spans(tokens, text), strict=True):
        is_spaced = LINE_BREAKS.isdisjoint((previous, token)) and text[start - 1].isspace()
        yield f" {token}" if is_spaced else token


def learn_spellings(texts: Iterable[str], language: Language, words: Mapping[str, str]) -> dict[str, str]:
    """Return how the texts mostly write one token after another, as the A in "cup A", where that is not the default.

    `words` maps each lower-case word that can be written to its spelling.
    """
    counts = defaultdict[tuple[str, str], Counter[str]](Counter)
    for text in texts:
        tokens = tokenize(text, language)
        for (previous, token), spelling in zip(pairwise(["", *tokens]), _as_written(tokens, text), strict=True):
            first = words.get(previous.lower())
            second = words.get(token.lower())
            if first and second and first not in _PUNCTUATION:
                counts[first, second][spelling] += 1

    spellings = {}
    for (previous, token), seen in counts.items():
        commonest, _ = seen.most_common(1)[0]
        if commonest != _default_spelling(previous, token, language):
            spellings[_spelling_key(previous, token)] = commonest
    return spellings


def _spelling_key(previous: str, token: str) -> str:
    return f"{previous} {token}".lower()


@lru_cache(2**14)
def _default_spelling(previous: str, token: str, language: Language) -> str:
    """Return the token, with a capital if it opens an English sentence, and after a space if it takes one."""
    if token in LINE_BREAKS:
        return token if previous else token.lstrip()
    if language == "zh":
        return f" {token}" if is_latin(previous[-1:]) and is_latin(token[0]) else token
    opens_sentence = not previous or previous in SENTENCE_BREAKS
    if opens_sentence and token.islower():
        token = token[0].upper() + token[1:]
    takes_space = previous and token not in _NO_SPACE_BEFORE and previous not in _NO_SPACE_AFTER
    return f" {token}" if takes_space else token


def truncate_at_sentence(tokens: list[str], limit: int) -> list[str]:
    """Return at most `limit` tokens, ending where a sentence or a line does, or failing that where a clause does."""
    if len(tokens) <= limit:
        return tokens
    backwards = range(limit - 1, 0, -1)
    for index in backwards:
        if tokens[index + 1] in LINE_BREAKS or tokens[index] in SENTENCE_ENDS:
            return tokens[: index + 1]
    for index in backwards:
        if tokens[index] in CLAUSE_ENDS:
            return tokens[:index]
    return tokens[:limit]


def whole_sentences(text: str) -> str:
    """Return a text that was cut off without its unfinished sentence or line, which may leave nothing."""
    whole = _WHOLE_SENTENCES.match(text)
    return whole[0].strip() if whole else ""


def phrase_ends(text: str, language: Language, labels: Sequence[int] = ()) -> list[bool]:
    """Return, for each token of the text, whether a phrase ends there. The hierarchical model's critic learns this.

    `labels` decide if there is one for each token, or for each run between spaces. Otherwise, rules do.
    """
    tokens = tokenize(text, language)
    if not tokens:
        return []
    if pieces := labelled_pieces(text, language, labels):
        piece_offsets = accumulate(len(piece.strip()) for piece in pieces)
        end_offsets = {offset for offset, label in zip(piece_offsets, labels, strict=True) if label}
        return [offset in end_offsets for offset in accumulate(len(token.strip()) for token in tokens)]
    inner = [_ends_phrase(token, following, language) for token, following in pairwise(tokens)]
    return [*inner, True]


def labelled_pieces(text: str, language: Language, labels: Sequence[int]) -> list[str]:
    """Return the text's runs between spaces, or else its tokens, whichever has one for each label. If neither, []."""
    if not labels:
        return []
    for pieces in (text.split(), tokenize(text, language)):
        if len(pieces) == len(labels):
            return pieces
    return []


def _ends_phrase(token: str, following: str, language: Language) -> bool:
    if token in PHRASE_MARKS:
        return True
    if language == "en":
        openers = _ENGLISH_PHRASE_OPENERS
        return following.lower() in openers and token.lower() not in openers and is_word(token)
    next_tag = _tag_of(following)
    opens_phrase = next_tag.startswith(_OPENING_TAGS) and next_tag != _VERBAL_NOUN_TAG
    return opens_phrase and _tag_of(token).startswith(_CLOSING_TAGS)


def _tag_of(token: str) -> str:
    return _dictionary_tags().get(token, _NOUN_TAG if is_word(token) else _MARK_TAG)


@cache
def _dictionary_tags() -> dict[str, str]:
    with jieba().dt.get_dict_file() as dictionary:
        lines = dictionary.read().decode().splitlines()
    return {word: tag for word, _, tag in map(str.split, lines)}
