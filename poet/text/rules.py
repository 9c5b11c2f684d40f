"""What a caption must not say, and how long it may be."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from poet.errors import PoetError
from poet.text.aspects import fold
from poet.text.flaws import HANGING_WORDS
from poet.text.tokens import CLAUSE_ENDS, SENTENCE_ENDS, is_word

MAX_CANDIDATES = 10
_PHRASE_OPENERS = ("in", "with", "and", "made", "containing")

Spell = Callable[[Sequence[str]], str]  # from tokens to text


def any_of(terms: Iterable[str]) -> re.Pattern[str]:
    """For folded text. Latin terms match whole words, Chinese ones anywhere; the longest term wins."""

    def pattern(term: str) -> str:
        before, after = (edge.isascii() and edge.isalnum() for edge in (term[0], term[-1]))
        return "(?<![a-z0-9])" * before + "[ -]?".join(map(re.escape, re.split("[ -]", term))) + "(?![a-z0-9])" * after

    return re.compile("|".join(map(pattern, sorted(filter(None, terms), key=len, reverse=True))) or "(?!)")


@dataclass(frozen=True)
class Wishes:
    """What the user asks of one product's captions."""

    candidates: int = 1
    banned: Sequence[str] = ()  # each may list several, joined by commas, bars or lines
    max_length: int | None = None  # in characters
    guard: bool = True  # against unsupported claims, repeats and broken endings

    def __post_init__(self) -> None:
        if not 1 <= self.candidates <= MAX_CANDIDATES:
            raise PoetError(f"candidates must be from 1 to {MAX_CANDIDATES}")
        if self.max_length is not None and self.max_length < 1:
            raise PoetError("max_length must be at least 1")

    @cached_property
    def banned_pattern(self) -> re.Pattern[str]:
        entries = [self.banned] if isinstance(self.banned, str) else self.banned
        return any_of(
            fold(word)
            for entry in entries
            for word in re.split(r"[,，、;；|｜\r\n]|(?<=[\u3400-\u9fff])\s+|\s+(?=[\u3400-\u9fff])", entry)
        )


@dataclass(frozen=True)
class Rules:
    """Wishes, for one product and one model's way of spelling."""

    wishes: Wishes
    spell: Spell
    checks: Sequence[Callable[[str], object]] = ()  # each gives something true for folded text that it forbids
    full_stop: str = ""  # if captions must end with one

    def forbid(self, tokens: Sequence[str]) -> bool:
        text = fold(self.spell(tokens))
        return bool(self.wishes.banned_pattern.search(text)) or any(check(text) for check in self.checks)

    def mended(self, tokens: Sequence[str]) -> list[str]:
        """Without the clauses that are forbidden or go past the limit, and with its full stop."""
        if self.full_stop and tokens[-1] not in SENTENCE_ENDS:
            tokens = _closed(list(tokens), [self.full_stop]) or tokens
        if not self.forbid(tokens) and self._fits(tokens):
            return list(tokens)
        stop = [tokens[-1]] if tokens[-1] in SENTENCE_ENDS else []
        clauses = list(_cut(tokens, lambda token, _: token in SENTENCE_ENDS or token in CLAUSE_ENDS))
        opening = list(_cut(clauses[0], lambda _, following: following.lower() in _PHRASE_OPENERS))
        if self.forbid(clauses[0]) and not self.forbid(opening[0]):  # it names the product, so it loses only a phrase
            clauses[:1] = opening
        kept = self._keep(clauses, stop)
        # Words go from the end for length alone, and from the middle only of a list of words.
        can_lose_words = not self.forbid(tokens) or (len(clauses) == 1 and not stop)
        return kept or (self._keep([[token] for token in tokens], stop) if can_lose_words else [])

    def _keep(self, pieces: list[list[str]], stop: list[str]) -> list[str]:
        kept: list[str] = []
        for piece in pieces:
            if self.forbid([*kept, *piece]) or self.forbid(_closed([*kept, *piece], stop)):
                kept = _closed(kept, stop) if piece[-1] in SENTENCE_ENDS else kept
            elif self._fits(_closed([*kept, *piece], stop)):
                kept += piece
            else:
                break
        return _closed(kept, stop)

    def _fits(self, tokens: Sequence[str]) -> bool:
        return self.wishes.max_length is None or len(self.spell(tokens)) <= self.wishes.max_length


def _cut(tokens: Sequence[str], is_between: Callable[[str, str], bool]) -> Iterator[list[str]]:
    start = 0
    for end, token in enumerate(tokens, 1):
        if end == len(tokens) or is_between(token, tokens[end]):
            yield list(tokens[start:end])
            start = end


def _closed(tokens: list[str], stop: list[str]) -> list[str]:
    if tokens and tokens[-1] in SENTENCE_ENDS and any(map(is_word, tokens)):
        return tokens
    while tokens and (not is_word(tokens[-1]) or tokens[-1].lower() in HANGING_WORDS):
        tokens = tokens[:-1]
    return [*tokens, *stop] if tokens else []
