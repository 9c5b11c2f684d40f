"""Makes a caption obey its rules by leaving out whole phrases, which leaves no fragment and adds no fact."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from poet.guard.constraints import Constraints, has_dangling_end
from poet.guard.facts import is_denial
from poet.text.segmentation import SENTENCE_ENDS, is_word, language_of

Tokens = list[str]

_CHINESE_COMMAS = {"，", "；"}
_JOINERS = {"-", "/", "*", "+", "#", "×", "|"}
_LISTING = (",", "and")
_ARTICLES = {"a", "an", "the"}
# English catalogues mostly write noun phrases, which can lose a part. After one of these it is a sentence with a verb.
_VERBS = frozenset("is are was has have can will may you it this comes goes gives makes helps works fits".split())  # noqa: SIM905
_SENTENCE_WORDS = _VERBS | {"of", "for", "from", "to", "by", "at", "on", "and"}  # which no plain name has
_CONJUNCTIONS = {"and", "as", "but", "so", "which", "while"}  # after a comma
_REASONS = {"because", "since", "thanks"}
# What opens a phrase, and the openers that can follow once that phrase is gone. Others would hang on to what went.
_RESUMES: dict[str, set[str]] = {
    **{opener: {"with", ";"} for opener in ("in", "made", "containing")},
    **{opener: {",", "and", ";"} for opener in _LISTING},
    "with": {";"},
    ";": {";"},
}
# A sentence with one of these is true only as a whole.
_CONDITIONS = {"not", "no", "never", "only", "but", "except", "unless", "if", "when", "available"}
_DETERMINERS = {"the", "this", "these", "your"}
_OF_A_MATERIAL = {"effect", "look", "like", "style", "blend", "finish", "veneer"}
_NEEDS_NEXT = re.compile("虽然|尽管|不仅|不但|如果|无论|不管|即使|就算|只要|因为|由于|除了|传统|普通|一般的")
_NEEDS_PREVIOUS = ("但", "却", "不过", "可是", "而是")
_MEASURES = tuple("分双件支片条个寸岁袋只瓶盒款")
_BRACKETS = {"(": ")", "（": "）", "【": "】", "“": "”"}
_DEPENDENT = ("让", "使", "令", "更", "也", "还", "又", "而且", "并", "且", "同时", "再", "从而")


def repair(tokens: Sequence[str], rules: Constraints) -> Tokens:
    """The caption with its full stop, and without what is forbidden or past the limit. Empty if nothing can stand."""
    tokens = list(tokens)
    if tokens and rules.full_stop and tokens[-1] not in SENTENCE_ENDS:
        tokens = _closed(tokens, [rules.full_stop], rules)
    if not tokens or (not rules.forbid(tokens) and rules.fits(tokens)):
        return tokens
    if not any(token in SENTENCE_ENDS or token in _CHINESE_COMMAS or token == "," for token in tokens):
        return _repair_title(tokens, rules)
    kept: Tokens = []
    for sentence in sentences(_without_forbidden_asides(tokens, rules)):
        kept, is_full = _add_sentence(kept, sentence, rules)
        if is_full:
            break
    return kept


def _without_forbidden_asides(tokens: Tokens, rules: Constraints) -> Tokens:
    """What stands in brackets can go, and leave its sentence whole."""
    kept: Tokens = []
    opened = None
    for token in tokens:
        if token in ("(", "（"):
            opened = len(kept)
        kept.append(token)
        if token in (")", "）") and opened is not None:
            if rules.objections(kept[opened:]):
                del kept[opened:]
            opened = None
    return kept


def _add_sentence(earlier: Tokens, sentence: Tokens, rules: Constraints) -> tuple[Tokens, bool]:
    """The caption with as much of the sentence as can stand, and whether the limit was reached."""
    stop = sentence[-1:] if sentence[-1] in SENTENCE_ENDS else []
    body = sentence[: len(sentence) - len(stop)]
    is_chinese = language_of(" ".join(body)) == "zh"
    kept: Tokens = []
    resumes = None  # after a phrase that went: the openers that may follow
    is_full = False
    phrases = _chinese_clauses(body) if is_chinese else _english_phrases(body)
    if not earlier and not is_chinese and len(phrases) > 1:
        phrases[0] = _without_forbidden_modifiers(phrases[0], rules)
    for number, phrase in enumerate(phrases):
        if resumes is not None and _opener(phrase) not in resumes:
            continue
        if is_chinese and number and not kept:
            phrase = phrase[1:]  # without its comma
            if not phrase or phrase[0].startswith(_DEPENDENT):
                continue
        longer = [*earlier, *_closed([*kept, *phrase], stop, rules)]
        if not rules.forbid(longer):
            if is_full := not rules.fits(longer):
                break
            kept += phrase
            resumes = None
        elif not is_chinese:
            resumes = _RESUMES.get(_opener(phrase), set()) if number else set()
    return [*earlier, *_closed(kept, stop, rules)], is_full


def _without_forbidden_modifiers(name: Tokens, rules: Constraints) -> Tokens:
    """An English caption opens with the product's name, as in "5-pocket jeans", and its last words can stand alone."""
    words = [token.lower() for token in name]
    if not (objections := rules.objections(name)) or not _SENTENCE_WORDS.isdisjoint(words):
        return name
    after = max(_span_of(objection, name, rules)[1] for objection in objections)
    for start in range(after, len(name)):
        is_attached = name[start - 1] in _JOINERS or is_denial(name[start - 1]) or words[start] in _OF_A_MATERIAL
        if is_word(name[start]) and not is_attached:
            return name[start:]
    return name


def _opener(phrase: Tokens) -> str:
    first, *rest = (token.lower() for token in phrase)
    return rest[0] if first == "," and rest and rest[0] in _RESUMES else first


def _cut(tokens: Tokens, starts: Sequence[int]) -> list[Tokens]:
    return [tokens[start:end] for start, end in pairwise([0, *starts, len(tokens)]) if start < end]


def sentences(tokens: Tokens) -> list[Tokens]:
    return _cut(tokens, [i for i, token in enumerate(tokens, 1) if token in SENTENCE_ENDS])


def _chinese_clauses(body: Tokens) -> list[Tokens]:
    """Each but the first starts with its comma. Two that need each other, as with 虽然 and 但, count as one."""
    commas = []
    closing = None
    for i, token in enumerate(body):
        if closing:
            closing = None if token == closing else closing
        elif token in _CHINESE_COMMAS or token in (",", ";"):
            commas.append(i)
        else:
            closing = _BRACKETS.get(token)
    starts = [
        comma
        for previous, comma in pairwise([0, *commas])
        if not _NEEDS_NEXT.search("".join(body[previous:comma]))
        and not "".join(body[comma + 1 : comma + 3]).startswith(_NEEDS_PREVIOUS)
    ]
    return _cut(body, starts)


def _english_phrases(body: Tokens) -> list[Tokens]:
    words = [token.lower() for token in body]
    starts = list(_phrase_starts(words)) if _CONDITIONS.isdisjoint(words) else []
    # One word goes on the list before it, as in "ribbing at the cuffs and hem".
    whole = (start for start, end in pairwise([*starts, len(body)]) if end - start > 2 or body[start] not in _LISTING)
    return _cut(body, list(whole))


def _phrase_starts(words: Tokens) -> Iterator[int]:
    has_verb = bool(words) and words[0] in _DETERMINERS
    for i, (previous, word, following) in enumerate(zip(words, words[1:], words[2:], strict=False), 1):
        has_verb = has_verb or previous in _VERBS
        if word == ";" or (word == "," and following in _CONJUNCTIONS) or (word in _REASONS and previous != ","):
            yield i
        elif has_verb or previous in (",", "-") or following == "-":
            continue
        elif word in _LISTING:
            # "long, wide sleeves" and "cotton and silk blend" are one phrase each.
            if previous.endswith("s") or following in _ARTICLES or following in _RESUMES:
                yield i
        elif word in _RESUMES:
            yield i


def _is_unfinished(tokens: Tokens, rules: Constraints) -> bool:
    return tokens[-1] in ("和", "与", "及", "~", "～") or has_dangling_end(rules.detokenize(tokens))


def _closed(tokens: Tokens, stop: Tokens, rules: Constraints) -> Tokens:
    while tokens and _is_unfinished(tokens, rules):
        tokens = tokens[:-1]
    return [*tokens, *stop] if any(map(is_word, tokens)) else []


def _repair_title(tokens: Tokens, rules: Constraints) -> Tokens:
    """A title is a run of keywords, so any of them can go."""
    while objections := rules.objections(tokens):
        start, end = _whole_keyword(*_span_of(objections[0], tokens, rules), tokens)
        tokens = tokens[:start] + tokens[end:]
    kept: Tokens = []
    for token in tokens:
        if not rules.fits([*kept, token]):
            break
        if not rules.forbid([*kept, token], finished=False):
            kept.append(token)
    while kept and (rules.forbid(kept) or _is_unfinished(kept, rules) or kept[-1] in _BRACKETS):
        kept.pop()
    return kept if any(map(is_word, kept)) else []


def _whole_keyword(start: int, end: int, tokens: Tokens) -> tuple[int, int]:
    """The span with what cannot stand without it: a denial, what it denies, a measure word, marks and brackets."""
    following = "".join(tokens[end : end + 1])
    denies = is_denial(tokens[end - 1]) or is_denial(tokens[end - 1][-1])  # jieba cuts 韩版假 and 两件
    if denies or (tokens[end - 1].isdecimal() and following.startswith(_MEASURES)):
        end += 1
    while end < len(tokens) and tokens[end] in _JOINERS:
        end += 1
    if start and (is_denial(tokens[start - 1]) or tokens[start - 1] in _JOINERS):
        start -= 1
    if start and end < len(tokens) and _BRACKETS.get(tokens[start - 1]) == tokens[end]:
        return start - 1, end + 1
    return start, end


def _span_of(objection: str, tokens: Tokens, rules: Constraints) -> tuple[int, int]:
    """The fewest neighbouring tokens that cause it."""
    start, end = 0, len(tokens)
    while end - start > 1 and objection in rules.objections(tokens[start + 1 : end]):
        start += 1
    while end - start > 1 and objection in rules.objections(tokens[start : end - 1]):
        end -= 1
    return start, end
