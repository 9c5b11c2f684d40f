"""Checks that a rewording of a caption states only what the caption does.

No list can hold every fact that a shop may state, so every word counts as a fact word unless wording.txt has it.
A statement is the fact words of one clause, in order.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path

from poet.guard.claims import IMITATION_PREFIX
from poet.settings import Language
from poet.text.aspects import Aspect
from poet.text.segmentation import PHRASE_MARKS, detokenize, is_word, tokenize
from poet.text.terms import canonical_key, normalise, read_word_list

_WORDING_FILE = Path(__file__).with_name("wording.txt")

_DENIAL = re.compile(
    "no|not|non|never|without|mock|semi"  # non-slip; mock neck
    "|[不无非没免假半仿].?"  # 不会起球; 半高领
    f"|{IMITATION_PREFIX}"  # faux fur
)
_CLAUSE_BOUNDARIES = PHRASE_MARKS | {"and"}
_ADJUNCT_OPENERS = {"with", "in"}  # an English clause is whole without what these add
_VARIANT_KEYS = ("colour", "size")  # a seller lists all that are on sale, whichever is shown

Statement = tuple[str, ...]


class Facts:
    """The statements of a caption, and of the aspects that have only one value."""

    def __init__(self, caption: Sequence[str], aspects: Sequence[Aspect], language: Language) -> None:
        self._statements = {(), *_caption_statements(caption), *_aspect_statements(aspects, language)}
        self._prefixes = {statement[:end] for statement in self._statements for end in range(len(statement) + 1)}
        self._endings = {statement[-1:] for statement in self._statements}

        text = normalise(detokenize(caption, language))
        materials = [normalise(aspect.value) for aspect in aspects if canonical_key(aspect.key) == "material"]
        self._missed_materials = tuple(material for material in materials if material not in text)

    def cover(self, tokens: Sequence[str], finished: bool = True) -> bool:
        """Return whether each clause of the tokens makes one of these statements, or none."""
        *complete, last = map(_statement, _clauses(tokens))
        return self._statements.issuperset(complete) and last in (self._statements if finished else self._prefixes)

    def allow_rewording(self, tokens: Sequence[str], known_words: set[str], finished: bool = True) -> bool:
        """Return whether the tokens use only known fact words, and each complete clause ends as a statement does.

        This is looser than `cover`, so that the guard can put an aspect in place of a wrong word.
        A clause about a material that the caption missed is free, since silk is not praised as a knit is.
        """
        statements = [
            () if self._is_about_missed_material(statement) else statement
            for statement in map(_statement, _clauses(tokens))
        ]
        if not all(map(known_words.issuperset, statements)):
            return False
        complete = statements if finished else statements[:-1]
        return all(statement[-1:] in self._endings for statement in complete)

    def _is_about_missed_material(self, statement: Statement) -> bool:
        return bool(statement) and statement[0].startswith(self._missed_materials)  # 真丝面料 is one token


def fact_words(tokens: Sequence[str]) -> set[str]:
    """Return the tokens that state a fact, in normalised form."""
    return set(filter(_is_fact_word, map(normalise, tokens)))


def is_denial(token: str) -> bool:
    """Return whether a token denies or weakens the next word, as "not" and "faux" do."""
    return bool(_DENIAL.fullmatch(normalise(token)))


def _caption_statements(caption: Sequence[str]) -> Iterator[Statement]:
    """Yield each clause's statement, and the shorter ones that it implies: "top in jersey" also states "top"."""
    for clause in _clauses(caption):
        yield _statement(clause)
        if any(map(is_denial, clause)):
            continue
        for index, word in enumerate(clause):
            if word in _ADJUNCT_OPENERS:
                yield _statement(clause[:index])


def _aspect_statements(aspects: Sequence[Aspect], language: Language) -> Iterator[Statement]:
    value_counts = Counter(canonical_key(aspect.key) for aspect in aspects)
    for aspect in aspects:
        key = canonical_key(aspect.key)
        if value_counts[key] == 1 and key not in _VARIANT_KEYS:
            yield _statement([normalise(token) for token in tokenize(aspect.value, language)])


def _clauses(tokens: Sequence[str]) -> Iterator[list[str]]:
    """Yield each clause's words in normalised form. The last clause is empty if the tokens end with a mark."""
    clause: list[str] = []
    for token in tokens:
        if token in _CLAUSE_BOUNDARIES:
            yield clause
            clause = []
        else:
            clause.append(normalise(token))
    yield clause


def _statement(clause: Sequence[str]) -> Statement:
    return tuple(filter(_is_fact_word, clause))


@lru_cache(2**14)
def _is_fact_word(word: str) -> bool:
    return is_word(word) and word not in filler_words()


@cache
def filler_words() -> frozenset[str]:
    """Return the words that state no fact: grammar, filler and a seller's praise."""
    return frozenset(read_word_list(_WORDING_FILE).terms)
