"""Puts the user's required keywords into a caption, and says why one was left out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from poet.details.caption import Doubt, Reason
from poet.guard.constraints import Constraints
from poet.guard.repair import Tokens, is_title, repair
from poet.text.layout import BULLET, ends_with_bullet
from poet.text.segmentation import SENTENCE_ENDS, language_of, tokenize, tokenize_reversibly


def add_keywords(caption: str, constraints: Constraints) -> str:
    """Return the caption with each required keyword that the constraints allow.

    The keywords follow the caption, which loses its last phrases if the length limit leaves no room for them.
    """
    wishes = constraints.wishes
    allowed = [keyword for keyword in wishes.keywords if not _violates(keyword, constraints)]
    best = caption
    wanted = [keyword for keyword in wishes.keywords if keyword not in wishes.missing(caption)]
    for keyword in allowed:
        if keyword not in wanted and (longer := _holding([*wanted, keyword], caption, constraints)):
            wanted.append(keyword)
            best = longer
    return best


def keyword_doubts(caption: str, constraints: Constraints) -> Iterator[Doubt]:
    """Yield a doubt for each required keyword that a finished caption lacks."""
    wishes = constraints.wishes
    for keyword in wishes.missing(caption):
        if wishes.unwanted(keyword):
            reason = Reason.KEYWORD_BANNED
        elif wishes.max_length and not _violates(keyword, constraints):
            reason = Reason.KEYWORD_TOO_LONG
        else:
            reason = Reason.KEYWORD_UNSUPPORTED
        yield Doubt(keyword, reason.in_language(language_of(caption)))


def _holding(keywords: Sequence[str], caption: str, constraints: Constraints) -> str:
    """Return as much of the caption as fits, followed by those of the keywords that it lacks, or else ""."""
    limit = constraints.wishes.max_length
    while caption:
        missing = constraints.wishes.missing(caption)
        longer = caption + _ending([keyword for keyword in keywords if keyword in missing], caption)
        if limit is None or len(longer) <= limit:
            adds_fault = _is_forbidden(longer, constraints) and not _is_forbidden(caption, constraints)
            return "" if adds_fault else longer
        caption = _shortened(caption, constraints)
    return ""


def _ending(keywords: Sequence[str], caption: str) -> str:
    """Return the keywords in the form of the caption's end: bullets, a title's words, a sentence or more clauses."""
    if not keywords:
        return ""
    language = language_of(caption)
    if ends_with_bullet(caption):
        return "".join(BULLET + _capitalised(keyword) for keyword in keywords)
    if is_title(tokenize(caption, language)):
        return "".join(f" {keyword}" for keyword in keywords)
    if caption[-1] not in SENTENCE_ENDS:
        comma = "，" if language == "zh" else ", "
        return "".join(comma + keyword for keyword in keywords)
    if language == "zh":
        return f"{'，'.join(keywords)}。"
    return f" {_capitalised(', '.join(keywords))}."


def _capitalised(text: str) -> str:
    """A name such as iPhone keeps its own letter case."""
    return text[0].upper() + text[1:] if text.split()[0].islower() else text


def _shortened(caption: str, constraints: Constraints) -> str:
    """Return the caption without its last phrase."""
    if len(caption) == 1:
        return ""
    tokens, constraints = _read(caption, constraints)
    shorter = replace(constraints, wishes=replace(constraints.wishes, max_length=len(caption) - 1))
    return constraints.detokenize(repair(tokens, shorter))


def _violates(keyword: str, constraints: Constraints) -> bool:
    tokens, constraints = _read(keyword, constraints)
    return bool(constraints.violations(tokens))


def _is_forbidden(text: str, constraints: Constraints) -> bool:
    tokens, constraints = _read(text, constraints)
    return constraints.forbids(tokens)


def _read(text: str, constraints: Constraints) -> tuple[Tokens, Constraints]:
    """Return a text's tokens, and constraints that spell them as the text does."""
    tokens, to_text = tokenize_reversibly(text, language_of(text))
    return tokens, replace(constraints, detokenize=to_text)
