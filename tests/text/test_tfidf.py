"""Stored models were fitted on scikit-learn's cosines, so they must find the same neighbours."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from poet.text.tfidf import TfidfIndex

TEXTS = st.lists(st.lists(st.sampled_from([*"abcdefghijkl", "红色", "a b"])), min_size=1, max_size=30)


@given(TEXTS, TEXTS)
@example([[], []], [["a"]])
@example([["a"]], [[], ["b"]])
def test_the_cosines_are_scikit_learns(documents, queries):
    vectorizer = TfidfVectorizer(analyzer=list, binary=True, dtype=np.float32).fit([*documents, [""]])
    expected = vectorizer.transform(queries) @ vectorizer.transform(documents).T.tocsr()
    np.testing.assert_array_equal(TfidfIndex(documents).cosines(queries), expected.toarray(), strict=True)
