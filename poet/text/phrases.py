"""Where phrases end: what the hierarchical captioner's critic learns."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise

from poet.settings import Language
from poet.text.tokens import CLAUSE_ENDS, SENTENCE_ENDS, is_word, jieba, tokenize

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
