"""The runs of three tokens that a shop's descriptions hold. A rewording that keeps to them reads as the shop writes."""

from collections.abc import Iterable, Iterator, Sequence
from zlib import crc32

EDGE = ""  # stands before a text's first token and after its last


def trigrams(tokens: Sequence[str]) -> Iterator[int]:
    """Yield a hash of each trigram of a whole text."""
    padded = [EDGE, EDGE, *tokens, EDGE]
    return (_hash(padded[start : start + 3]) for start in range(len(padded) - 2))


def last_trigram(tokens: Sequence[str], finished: bool) -> int:
    """Return the hash of the trigram that a text has just completed."""
    padded = [EDGE, EDGE, *tokens[-3:], EDGE] if finished else [EDGE, EDGE, *tokens[-3:]]
    return _hash(padded[-3:])


def _hash(tokens: Iterable[str]) -> int:
    return crc32(" ".join(tokens).lower().encode())
