"""pycocoevalcap's CIDEr for one caption, with document frequencies counted once: the reward's oracle and baseline."""

import math
from collections.abc import Sequence
from functools import cache

from pycocoevalcap.cider.cider_scorer import CiderScorer, cook_refs, cook_test


class PlainCider(CiderScorer):
    """Scores one caption at a time, with the document frequencies of a training split."""

    def __init__(self, training_references: Sequence[list[str]]) -> None:
        super().__init__()
        self.cached_cook_refs = cache(cook_refs)
        self.crefs = list(map(cook_refs, training_references))
        self.compute_doc_freq()
        self.items = len(training_references)

    # The scorer sets this to the log of the number of items being scored, which here must stay the training split's.
    ref_len = property(lambda self: math.log(self.items), lambda self, _: None)

    def __call__(self, caption: str, references: list[str]) -> float:
        """Return the caption's CIDEr-D, from 0 to 10."""
        self.ctest = [cook_test(caption)]
        self.crefs = [self.cached_cook_refs(tuple(references))]
        return float(self.compute_cider()[0])
