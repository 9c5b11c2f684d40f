"""Finds the words and pairs of words in a text that may name a detail, such as "hood" and "long sleeves".

A mention's name is the same for every way to write it: "long sleeves", "long-sleeved" and "long, wide sleeves" all
mention "long sleev". The last word of a name is its head, and details that exclude each other share one.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from poet.text.segmentation import PHRASE_MARKS, has_chinese, is_word, stop_words
from poet.text.special import UNKNOWN
from poet.text.terms import HAN, normalise

MAX_WORDS_TO_HEAD = 4  # from "long" to "sleeves" in "long, wide, raglan puff sleeves"
MIN_SHARE_AS_NOUN = 0.3  # of an English word's uses that must end a phrase, for it to count as a noun

_JOINERS = {"-", "/"}
_PHRASE_OPENERS = {"and", "with", "in", "that", "which", "made", "for", "or", "to", "(", ")", "–", ":", "："}
_HARD_BREAKS = (_PHRASE_OPENERS | PHRASE_MARKS) - {","}
_PREPOSITIONS = {"down", "around", "along", "over", "across", "under"}  # beyond those among the stop words
_INFLECTION = re.compile(r"(?<=[a-z]{3})(?:lines?|ed|ing|e|es|(?<!s)s)$")  # so that neckline, necked and necks are neck
_DOUBLED_CONSONANT = re.compile(r"([bdgmnprt])\1$")  # of ribbed
_LETTER_SHAPE = re.compile(f"[A-Za-z] [{HAN}]")  # jieba cuts V领 and H型 in two
_LACK = re.compile(r"([a-z]{4,})less")  # sleeveless


class Word(NamedTuple):
    """A word's stem, and its span in tokens. A compound such as "3/4-length" is one word."""

    stem: str
    start: int
    end: int
    last_token: str  # in lower case; it tells "shorts" from "short"

    @property
    def head(self) -> str:
        return head_of(self.stem)


class Mention(NamedTuple):
    """A detail's name, and the span of the tokens that mention it."""

    name: str
    start: int
    end: int
    is_word: bool  # or else a pair of words


def head_of(name: str) -> str:
    """Return the word that a name is about: "sleev" for "long sleev", and 袖 for 长 袖."""
    return name.rpartition(" ")[2]


def may_grow(mention: Mention, tokens: Sequence[str]) -> bool:
    """Return whether a text's last word may yet become a compound, as "long" may become "long-sleeved"."""
    rest = tokens[mention.end :]
    return mention.is_word and len(rest) <= 1 and _JOINERS.issuperset(rest)


def phrase_start(tokens: Sequence[str]) -> int:
    """Return the position of a token that opens the text's last phrase, or an earlier one. No mention crosses it."""
    for position in range(len(tokens) - 2, 0, -1):
        if tokens[position] in _HARD_BREAKS and tokens[position - 1] not in _JOINERS:
            return position
    return 0


def learn_nouns(texts: Iterable[Sequence[str]]) -> set[str]:
    """Return the tokens, in lower case, that often end a phrase in these texts. That takes no dictionary."""
    uses: Counter[str] = Counter()
    endings: Counter[str] = Counter()
    for tokens in texts:
        for word in _words(tokens):
            following = tokens[word.end] if word.end < len(tokens) else "."
            if following != ",":
                uses[word.last_token] += 1
                endings[word.last_token] += not _is_content(following)
    return {token for token, count in uses.items() if endings[token] >= MIN_SHARE_AS_NOUN * count}


def find_mentions(tokens: Sequence[str], nouns: Collection[str]) -> Iterator[Mention]:
    """Yield each word, and each word paired with a noun that follows it closely in the same phrase."""
    for phrase in split_phrases(tokens, nouns):
        for position, word in enumerate(phrase):
            yield Mention(word.stem, word.start, word.end, is_word=True)
            is_chinese = has_chinese(word.stem)
            if not is_chinese and not _is_noun(word, nouns):
                continue
            reach = 1 if is_chinese else MAX_WORDS_TO_HEAD
            for modifier in phrase[max(0, position - reach) : position]:
                name = f"{_closed(modifier.stem)} {_closed(word.stem)}"
                yield Mention(name, modifier.start, word.end, is_word=False)


def split_phrases(tokens: Sequence[str], nouns: Collection[str]) -> list[list[Word]]:
    """Return the content words of each phrase. A comma ends an English phrase only after a noun."""
    words = list(_words(tokens))
    phrases = [words[:1]] if words else []
    for previous, word in pairwise(words):
        between = {token.lower() for token in tokens[previous.end : word.start]}
        joins_adjectives = between == {","} and previous.stem.isascii() and not _is_noun(previous, nouns)
        if joins_adjectives or not (between & PHRASE_MARKS or between & _PHRASE_OPENERS):
            phrases[-1].append(word)
        else:
            phrases.append([word])
    return phrases


def _is_noun(word: Word, nouns: Collection[str]) -> bool:
    return word.end - word.start == 1 and word.last_token in nouns


def _words(tokens: Sequence[str]) -> Iterator[Word]:
    start = 0
    while start < len(tokens):
        end = _end_of_word(tokens, start)
        if end - start > 1:
            stems = [stem_of(token) for token in tokens[start:end] if token not in _JOINERS]
            yield Word(" ".join(stems), start, end, tokens[end - 1].lower())
        elif _is_content(tokens[start]):
            yield Word(stem_of(tokens[start]), start, end, tokens[start].lower())
        start = end


def _end_of_word(tokens: Sequence[str], start: int) -> int:
    if len(tokens[start]) == 1 and _LETTER_SHAPE.fullmatch(" ".join(tokens[start : start + 2])):
        return start + 2
    end = start + 1
    while end + 1 < len(tokens) and tokens[end] in _JOINERS and is_word(tokens[end + 1]):
        end += 2
    return end


@lru_cache(2**14)
def _is_content(token: str) -> bool:
    word = token.lower()
    is_grammar = word in stop_words() or word in _PHRASE_OPENERS or word in _PREPOSITIONS
    return is_word(token) and token != UNKNOWN and not is_grammar


@lru_cache(2**14)
def stem_of(token: str) -> str:
    word = normalise(token)
    if has_chinese(word):
        return f"{word[:-1]} {word[-1]}".lstrip()  # a word's last character is its head: 长袖, 短袖, 无袖
    if lacking := _LACK.fullmatch(word):
        return f"no {stem_of(lacking[1])}"
    return _DOUBLED_CONSONANT.sub(r"\1", _INFLECTION.sub("", word))


def _closed(stem: str) -> str:
    return stem.replace(" ", "")
