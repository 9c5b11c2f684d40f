"""A caption's doubts as a reader sees them: the words to mark, and the reasons in a line."""

import re
from itertools import groupby

from poet.catalog.writers import TextRun
from poet.details.caption import Caption, Reason

_ABOUT_MISSING_WORDS = Reason.KEYWORD_BANNED.value + Reason.KEYWORD_UNSUPPORTED.value + Reason.KEYWORD_TOO_LONG.value


def mark_doubts(caption: Caption) -> list[TextRun]:
    """Cut a caption into runs of doubted words and of others. Only a doubt about some of its words marks any."""
    doubted: set[int] = set()
    for doubt in caption.doubts:
        if doubt.text != caption.text and doubt.reason not in _ABOUT_MISSING_WORDS:
            for match in _occurrences(doubt.text, caption.text):
                doubted.update(range(*match.span()))
    runs = groupby(range(len(caption.text)), key=doubted.__contains__)
    return [TextRun("".join(caption.text[index] for index in run), is_marked) for is_marked, run in runs]


def list_doubts(caption: Caption) -> list[str]:
    """Return each doubt as "words: reason", or as the reason alone if it is about the whole caption."""
    return [doubt.reason if doubt.text == caption.text else f"{doubt.text}: {doubt.reason}" for doubt in caption.doubts]


def _occurrences(phrase: str, text: str) -> list[re.Match[str]]:
    """Whole words are preferred, so that a doubt about "red" does not mark the end of "flared"."""
    pattern = re.escape(phrase)
    whole_words = re.finditer(rf"(?<![A-Za-z]){pattern}(?![A-Za-z])", text)
    return list(whole_words) or list(re.finditer(pattern, text))
