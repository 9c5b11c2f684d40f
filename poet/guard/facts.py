"""Whether another wording states only what a caption does.

No list can hold every fact that a shop may state, so every word counts as one unless wording.txt has it.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache

from poet.guard.claims import IMITATION
from poet.settings import Language
from poet.text.aspects import Aspect
from poet.text.segmentation import CLAUSE_ENDS, SENTENCE_ENDS, detokenize, is_word, tokenize
from poet.text.terms import key_meaning, normalised, word_list

_DENIAL = re.compile(f"no|not|non|never|without|mock|semi|[不无非没免假半仿].?|{IMITATION}")
_BOUNDARIES = SENTENCE_ENDS | CLAUSE_ENDS | {"and"}
_ATTACHING = {"with", "in"}  # an English clause is whole without what these add
_ON_SALE = ("colour", "size")  # a seller lists all of them, whichever is shown

Statement = tuple[str, ...]  # a clause's words of fact, in order


def is_denial(token: str) -> bool:
    """Whether the next word would mean something else without it."""
    return bool(_DENIAL.fullmatch(normalised(token)))


@cache
def _wording() -> frozenset[str]:
    return frozenset(word for line in word_list("wording.txt")[0] for word in line)


@lru_cache(2**14)
def _is_fact(word: str) -> bool:
    return is_word(word) and word not in _wording()


def _statement(clause: Sequence[str]) -> Statement:
    return tuple(filter(_is_fact, clause))


def _clauses(tokens: Sequence[str]) -> Iterator[list[str]]:
    """In normalised form. The last is empty if the tokens end with a mark."""
    clause: list[str] = []
    for token in tokens:
        if token in _BOUNDARIES:
            yield clause
            clause = []
        else:
            clause.append(normalised(token))
    yield clause


def fact_words(tokens: Sequence[str]) -> set[str]:
    return set(_statement(list(map(normalised, tokens))))


class Facts:
    """The statements of a caption, and of the aspects that have only one value."""

    def __init__(self, caption: Sequence[str], aspects: Sequence[Aspect], language: Language) -> None:
        self.statements: set[Statement] = {()}
        for clause in _clauses(caption):
            ends = [] if any(map(is_denial, clause)) else [i for i, word in enumerate(clause) if word in _ATTACHING]
            self.statements.update(_statement(clause[:end]) for end in (*ends, len(clause)))
        keys = Counter(key_meaning(aspect.key) for aspect in aspects)
        for aspect in aspects:
            if keys[key_meaning(aspect.key)] == 1 and key_meaning(aspect.key) not in _ON_SALE:
                self.statements.add(_statement(list(map(normalised, tokenize(aspect.value, language)))))
        materials = (normalised(aspect.value) for aspect in aspects if key_meaning(aspect.key) == "material")
        said = normalised(detokenize(caption, language))
        self.unsaid_materials = tuple(material for material in materials if material not in said)
        self.ends = {statement[-1:] for statement in self.statements}
        self.starts = {statement[:end] for statement in self.statements for end in range(len(statement) + 1)}

    def add_nothing(self, tokens: Sequence[str], known_words: set[str], finished: bool = True) -> bool:
        """Whether the tokens use only known words of fact, and each whole clause ends on a word that ends a statement.

        A clause about a material that the caption missed is free, since silk is not praised as a knit is.
        """
        statements = [() if self._is_about_new_material(s) else s for s in map(_statement, _clauses(tokens))]
        whole = statements if finished else statements[:-1]
        return all(map(known_words.issuperset, statements)) and all(statement[-1:] in self.ends for statement in whole)

    def _is_about_new_material(self, statement: Statement) -> bool:
        return bool(statement) and statement[0].startswith(self.unsaid_materials)  # 真丝面料 is one token

    def cover(self, tokens: Sequence[str], finished: bool = True) -> bool:
        """Whether each of the clauses makes one of these statements, or none."""
        *whole, last = map(_statement, _clauses(tokens))
        return self.statements.issuperset(whole) and last in (self.statements if finished else self.starts)
