"""What the guard would have to put right, as measures."""

from collections.abc import Sequence

from poet.catalog.items import Item
from poet.evaluation.metrics import Scores
from poet.text.codec import Codec
from poet.text.flaws import is_malformed
from poet.text.lexicon import Lexicon


def add_faults(scores: Scores, captions: Sequence[str], items: Sequence[Item], lexicon: Lexicon, codec: Codec) -> None:
    has_full_stops = bool(lexicon.full_stop) and codec.keep_stop_words
    scores.add_ratio("malformed", [is_malformed(caption, has_full_stops) for caption in captions])
    if not any(item.aspects for item in items):
        scores.not_computed["unfaithful"] = "the rows have no aspects"
        return
    judges = [lexicon.judge(item.aspects) for item in items]
    scores.add_ratio("unfaithful", [bool(judge(text)) for judge, text in zip(judges, captions, strict=True)])
    flagged = [sum(bool(judge(text)) for text in item.descriptions) for judge, item in zip(judges, items, strict=True)]
    scores.add_ratio("unfaithful_references", flagged, [len(item.descriptions) for item in items])
