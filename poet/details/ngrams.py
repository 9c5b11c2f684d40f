"""The runs of tokens that a shop's descriptions hold. A rewording that keeps to them reads as the shop writes."""

from collections.abc import Iterable, Iterator, Sequence
from zlib import crc32

ORDER = 4  # with three, a search still writes "shirt in a gently tapered waist"
EDGE = ""  # stands before a text's first token and after its last


def ngrams(tokens: Sequence[str]) -> Iterator[int]:
    """Yield a hash of each n-gram of a whole text."""
    padded = _padded(tokens, finished=True)
    return (_hash(padded[end - ORDER : end]) for end in range(ORDER, len(padded) + 1))


def last_ngram(tokens: Sequence[str], finished: bool) -> int:
    """Return the hash of the n-gram that a text has just completed."""
    return _hash(_padded(tokens[-ORDER:], finished)[-ORDER:])


def _padded(tokens: Sequence[str], finished: bool) -> list[str]:
    opened = [*[EDGE] * (ORDER - 1), *tokens]
    return [*opened, EDGE] if finished else opened


def _hash(tokens: Iterable[str]) -> int:
    return crc32(" ".join(tokens).lower().encode())
