"""ROUGE-L as pycocoevalcap defines it."""

from collections.abc import Sequence

from poet.evaluation.ngrams import Words

RECALL_WEIGHT = 1.2**2


def rouge_l(caption: Words, references: Sequence[Words]) -> float:
    common = [(_longest_common(caption, reference), len(reference)) for reference in references]
    if not (longest := max(length for length, _ in common)):
        return float(not caption and not all(references))  # it reads an empty text as one empty word
    precision, recall = longest / len(caption), max(length / total for length, total in common if length)
    return (1 + RECALL_WEIGHT) * precision * recall / (recall + RECALL_WEIGHT * precision)


def _longest_common(first: Words, second: Words) -> int:
    """The length of the longest common subsequence, with a row of the usual table in one integer (Hyyrö, 2004)."""
    places: dict[int, int] = {}
    for position, word in enumerate(first):
        places[word] = places.get(word, 0) | 1 << position
    row = everything = (1 << len(first)) - 1
    for word in second:
        if matches := row & places.get(word, 0):
            row = (row + matches | row - matches) & everything
    return len(first) - row.bit_count()
