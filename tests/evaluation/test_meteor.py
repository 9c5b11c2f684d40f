import pytest
from pycocoevalcap.meteor.meteor import Meteor

from poet.errors import PoetError
from poet.evaluation.meteor import has_java
from poet.evaluation.metrics import score, tokenize_corpus


@pytest.mark.skipif(not has_java(), reason="METEOR needs Java")
def test_meteor_equals_the_java_programs_own_total():
    references_by_caption = {
        "a man is riding a bicycle": ["a man is riding a bicycle"],
        "the dogs\r\nran quickly ||| home": ["a dog runs home fast", "dogs run"],
        "": ["cat"],
        "红色 连衣裙": ["连衣 红"],
        "a big car": ["a large automobile"],
    }
    corpus = tokenize_corpus(list(references_by_caption), list(references_by_caption.values()), "none")
    expected, _ = Meteor().compute_score(*corpus)
    assert score(corpus).values["METEOR"] == pytest.approx(100 * expected, abs=1e-9)


def test_a_java_that_fails_is_not_a_score(empty_path):
    java = empty_path / "java"
    java.write_text('#!/bin/sh\n[ "$1" = -version ]\n')
    java.chmod(0o755)
    with pytest.raises(PoetError, match="Java stopped"):
        score(tokenize_corpus(["a", "b"], [["a"], ["b"]], "en"))
