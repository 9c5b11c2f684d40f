"""TF-IDF cosines between lists of words.

The weights are those of scikit-learn's `TfidfVectorizer(binary=True)`, whose import takes a tenth of a cold caption.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Words = Sequence[str]


class TfidfIndex:
    """Compares queries with some documents. A word counts once in each, and only if a document has it."""

    def __init__(self, documents: Sequence[Words]) -> None:
        frequencies = Counter(chain.from_iterable(map(set, documents)))
        vocabulary = sorted(frequencies)
        self._ids = {word: index for index, word in enumerate(vocabulary)}
        # Stored models' weights were fitted with two extra documents: one with every word, and one with none.
        smoothed = np.array([frequencies[word] + 1 for word in vocabulary], np.float32)
        self._idf = np.log((len(documents) + 2) / smoothed) + 1
        self._documents = self._vectorize(documents).T.tocsr()

    def cosines(self, queries: Sequence[Words]) -> NDArray[np.float32]:
        """Return each query's cosine with each document."""
        return (self._vectorize(queries) @ self._documents).toarray()

    def _vectorize(self, texts: Sequence[Words]) -> csr_array:
        """Return a row for each text, of unit length unless it has no known word."""
        ids_by_text = [sorted({self._ids[word] for word in words if word in self._ids}) for words in texts]
        rows = np.arange(len(texts)).repeat([len(ids) for ids in ids_by_text])
        columns = np.fromiter(chain.from_iterable(ids_by_text), np.int64)
        weights = self._idf[columns]
        norms = np.sqrt(np.bincount(rows, np.square(weights)))
        return csr_array((weights / norms[rows], (rows, columns)), (len(texts), len(self._ids)), np.float32)
