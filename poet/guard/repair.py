"""Makes a caption obey its constraints by leaving out whole phrases, which leaves no fragment and adds no fact.

Prose is rebuilt phrase by phrase, and keeps each phrase that breaks no constraint. A title loses single keywords.
Each paragraph and each bullet keeps its own line.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, takewhile

from poet.guard.constraints import Constraints, has_dangling_end
from poet.guard.facts import is_denial
from poet.text.layout import BULLET, LINE_BREAKS, PARAGRAPH
from poet.text.segmentation import SENTENCE_BREAKS, SENTENCE_ENDS, is_word, language_of

Tokens = list[str]

# Marks.
_PROSE_MARKS = SENTENCE_BREAKS | {"，", "；", ","}
_CLAUSE_MARKS = {"，", "；", ",", ";"}
_COLONS = (":", "：")
_JOINERS = {"-", "/", "*", "+", "#", "×", "|"}
_CLOSING_BRACKET_OF = {"(": ")", "（": "）", "【": "】", "“": "”"}
_OPENING_PARENTHESES = ("(", "（")
_CLOSING_PARENTHESES = (")", "）")

# English. Catalogues mostly write noun phrases, which can lose a part. A sentence with a verb cannot.
_VERB_SIGNS = frozenset("is are was has have can will may you it this comes goes gives makes helps works fits".split())  # noqa: SIM905
_DETERMINERS = {"the", "this", "these", "your"}  # a sentence that opens with one has a verb
_NOT_IN_A_NAME = _VERB_SIGNS | {"of", "for", "from", "to", "by", "at", "on", "and"}
_ARTICLES = {"a", "an", "the"}
_LIST_SEPARATORS = (",", "and")
_CONJUNCTIONS = {"and", "as", "but", "so", "which", "while"}  # after a comma
_REASONS = {"because", "since", "thanks"}
_MATERIAL_SUFFIXES = {"effect", "look", "like", "style", "blend", "finish", "veneer"}  # oak effect
# A sentence with one of these is true only as a whole.
_CONDITIONS = {"not", "no", "never", "only", "but", "except", "unless", "if", "when", "available"}
# For the word that opens a removed phrase, the words at which the sentence can resume. A phrase with any other
# opener belongs to the removed one: "Top in silk with a zip" can keep "with a zip".
_RESUMING_OPENERS = {
    "in": {"with", ";"},
    "made": {"with", ";"},
    "containing": {"with", ";"},
    ",": {",", "and", ";"},
    "and": {",", "and", ";"},
    "with": {";"},
    ";": {";"},
}

# Chinese.
_NEEDS_NEXT_CLAUSE = re.compile("虽然|尽管|不仅|不但|如果|无论|不管|即使|就算|只要|因为|由于|除了|传统|普通|一般的")
_NEEDS_PREVIOUS_CLAUSE = ("但", "却", "不过", "可是", "而是")
_CANNOT_OPEN_SENTENCE = ("让", "使", "令", "更", "也", "还", "又", "而且", "并", "且", "同时", "再", "从而")
_CANNOT_END_SENTENCE = ("和", "与", "及", "~", "～")
_MEASURE_WORDS = tuple("分双件支片条个寸岁袋只瓶盒款")


def repair(tokens: Sequence[str], constraints: Constraints) -> Tokens:
    """Return the caption with its full stop, and without what is forbidden or past the limit.

    The result is empty if nothing can stand.
    """
    tokens = _join_lines(_lines(list(tokens)))
    if tokens and constraints.full_stop and tokens[-1] not in SENTENCE_ENDS and not is_in_bullet(tokens):
        *earlier, last = _lines(tokens)
        tokens = _join_lines([*earlier, _close_sentence(last, [constraints.full_stop], constraints)])
    if not tokens or _can_stand(tokens, constraints):
        return tokens
    if is_title(tokens):
        return _repair_title(tokens, constraints)
    repaired = _repair_prose(tokens, constraints)
    return _join_lines(_lines(_restore_name(repaired, tokens, constraints)))


def sentences(tokens: Tokens) -> list[Tokens]:
    """Split tokens into sentences, each with its closing mark. The first of a line starts with the line's break."""
    after_marks = {index + 1 for index, token in enumerate(tokens) if token in SENTENCE_ENDS}
    return _split_at(tokens, sorted(after_marks.union(_line_starts(tokens))))


def filter_sentences(tokens: Tokens, is_kept: Callable[[Tokens], bool]) -> Tokens:
    """Return the sentences that pass a test, each on the line that it was on."""
    kept_lines = []
    for opening, body in map(_split_opening, _lines(tokens)):
        kept_lines.append(opening + [token for sentence in sentences(body) if is_kept(sentence) for token in sentence])
    return _join_lines(_without_idle_headings(kept_lines))


def is_title(tokens: Sequence[str]) -> bool:
    """Return whether a caption is a run of keywords, without the marks of prose."""
    return _PROSE_MARKS.isdisjoint(tokens)


def is_in_bullet(tokens: Sequence[str]) -> bool:
    """Return whether the last line is a bullet."""
    return next((token == BULLET for token in reversed(tokens) if token in LINE_BREAKS), False)


def _can_stand(tokens: Tokens, constraints: Constraints) -> bool:
    return constraints.fits(tokens) and not _is_forbidden(tokens, constraints)


def _is_forbidden(tokens: Tokens, constraints: Constraints) -> bool:
    """Some faults show only once a sentence has ended. Left in, they would be blamed on the next line."""
    return constraints.forbids(tokens if tokens[-1] in SENTENCE_ENDS else [*tokens, PARAGRAPH])


def _line_starts(tokens: Tokens) -> list[int]:
    return [index for index, token in enumerate(tokens) if token in LINE_BREAKS]


def _lines(tokens: Tokens) -> list[Tokens]:
    return _split_at(tokens, _line_starts(tokens))


def _split_opening(line: Tokens) -> tuple[Tokens, Tokens]:
    """Return a line's break, which a first paragraph lacks, and the rest."""
    return (line[:1], line[1:]) if line[0] in LINE_BREAKS else ([], line)


def _join_lines(lines: Sequence[Tokens]) -> Tokens:
    """Join the lines that are not empty."""
    tokens = [token for line in lines if not LINE_BREAKS.issuperset(line) for token in line]
    return tokens[1:] if tokens[:1] == [PARAGRAPH] else tokens


def _without_idle_headings(lines: Sequence[Tokens]) -> list[Tokens]:
    """Leave out the empty lines, and a heading such as "Features:" if nothing is left of what it announced."""
    kept = []
    for index, line in enumerate(lines):
        following = lines[index + 1 :]
        announced = list(takewhile(is_in_bullet, following)) or following[:1]
        if _has_content(line) or (_is_heading(line) and any(map(_has_content, announced))):
            kept.append(line)
    return kept


def _is_heading(line: Tokens) -> bool:
    return bool(line) and line[-1] in _COLONS


def _has_content(line: Tokens) -> bool:
    return not LINE_BREAKS.issuperset(line) and not _is_heading(line)


def _repair_prose(tokens: Tokens, constraints: Constraints) -> Tokens:
    caption: Tokens = []
    repaired_lines = []
    for line in _lines(tokens):
        longer, is_full = _append_line(caption, _drop_forbidden_parentheses(line, constraints), constraints)
        repaired_lines.append(longer[len(caption) :])
        if is_full:
            break
        if not LINE_BREAKS.issuperset(repaired_lines[-1]):
            caption = longer
    return [token for line in _without_idle_headings(repaired_lines) for token in line]


def _append_line(caption: Tokens, line: Tokens, constraints: Constraints) -> tuple[Tokens, bool]:
    """Return the caption with the line's break and as much of it as can stand, and whether the limit was reached."""
    if not line or _can_stand(caption + line, constraints):
        return caption + line, False
    opening, body = _split_opening(line)
    caption = caption + opening
    for sentence in sentences(body):
        caption, is_full = _append_sentence(caption, sentence, constraints)
        if is_full:
            return caption, True
    return caption, False


def _restore_name(repaired: Tokens, original: Tokens, constraints: Constraints) -> Tokens:
    """If the product's name went with the caption's opening, put it back by itself."""
    opening = [token.lower() for token in _english_phrases(sentences(original)[0])[0] if is_word(token)]
    name = list(constraints.product_name) or [word for word in opening if word in constraints.known_types][:1]
    if not name or not repaired or original[0] == BULLET:
        return repaired
    noun = name[-1].lower()
    is_bare_name = bool(opening) and noun.isascii() and _NOT_IN_A_NAME.isdisjoint(opening)  # "Boxy jumper", for a top
    lost_noun = opening[-1] if is_bare_name else noun
    if lost_noun not in opening or not {noun, lost_noun}.isdisjoint(map(str.lower, repaired)):
        return repaired
    named = [*name, "，" if language_of(noun) == "zh" else ".", *repaired]
    return named if _can_stand(named, constraints) else repaired


def _drop_forbidden_parentheses(tokens: Tokens, constraints: Constraints) -> Tokens:
    """What stands in parentheses can go, and leave its sentence whole."""
    kept: Tokens = []
    opened_at = None
    for token in tokens:
        if token in _OPENING_PARENTHESES:
            opened_at = len(kept)
        kept.append(token)
        if token in _CLOSING_PARENTHESES and opened_at is not None:
            if constraints.violations(kept[opened_at:]):
                del kept[opened_at:]
            opened_at = None
    return kept


def _append_sentence(caption: Tokens, sentence: Tokens, constraints: Constraints) -> tuple[Tokens, bool]:
    """Return the caption with as much of the sentence as can stand, and whether the length limit was reached."""
    stop = sentence[-1:] if sentence[-1] in SENTENCE_ENDS else []
    body = sentence[:-1] if stop else sentence
    is_chinese = language_of(" ".join(body)) == "zh"
    phrases = _chinese_clauses(body) if is_chinese else _english_phrases(body)
    if not caption and not is_chinese and len(phrases) > 1:
        phrases[0] = _drop_forbidden_modifiers(phrases[0], constraints)

    def caption_with(tokens: Tokens) -> Tokens:
        return caption + _close_sentence(tokens, stop, constraints)

    kept: Tokens = []
    resuming_openers = None  # after an English phrase that went, the openers that may follow
    for index, phrase in enumerate(phrases):
        is_first = index == 0
        if resuming_openers is not None and _opener(phrase) not in resuming_openers:
            continue
        if is_chinese and not is_first and not kept:
            phrase = phrase[1:]  # it now opens the sentence, so its comma goes
            if not phrase or phrase[0].startswith(_CANNOT_OPEN_SENTENCE):
                continue

        longer = caption_with(kept + phrase)
        if longer and _is_forbidden(longer, constraints):
            if not is_chinese:
                resuming_openers = set() if is_first else _RESUMING_OPENERS.get(_opener(phrase), set())
        elif constraints.fits(longer):
            kept += phrase
            resuming_openers = None
        else:
            return caption_with(kept), True
    return caption_with(kept), False


def _drop_forbidden_modifiers(name: Tokens, constraints: Constraints) -> Tokens:
    """An English caption opens with the product's name, as in "5-pocket jeans", and its last words can stand alone."""
    words = [token.lower() for token in name]
    violations = constraints.violations(name)
    if not violations or not _NOT_IN_A_NAME.isdisjoint(words):
        return name
    spans = [span_of(violation, name, constraints) for violation in violations]
    # In "short dress", the dress stays if it is no violation by itself.
    keeps_noun = not constraints.violations(name[-1:])
    last_end = max(end - 1 if keeps_noun and end == len(name) else end for _, end in spans)
    for start in range(last_end, len(name)):
        previous = name[start - 1]
        is_attached = previous in _JOINERS or is_denial(previous) or words[start] in _MATERIAL_SUFFIXES
        if is_word(name[start]) and not is_attached:
            return name[start:]
    return name


def _chinese_clauses(body: Tokens) -> list[Tokens]:
    """Split a sentence before its commas. Two clauses that need each other, as with 虽然 and 但, count as one."""
    starts = []
    for previous_comma, comma in pairwise([0, *_commas_outside_brackets(body)]):
        clause = "".join(body[previous_comma:comma])
        next_words = "".join(body[comma + 1 : comma + 3])
        if not _NEEDS_NEXT_CLAUSE.search(clause) and not next_words.startswith(_NEEDS_PREVIOUS_CLAUSE):
            starts.append(comma)
    return _split_at(body, starts)


def _commas_outside_brackets(body: Tokens) -> Iterator[int]:
    awaited_bracket = None
    for index, token in enumerate(body):
        if awaited_bracket:
            if token == awaited_bracket:
                awaited_bracket = None
        elif token in _CLAUSE_MARKS:
            yield index
        else:
            awaited_bracket = _CLOSING_BRACKET_OF.get(token)


def _english_phrases(body: Tokens) -> list[Tokens]:
    """Split a sentence into phrases that can be left out, each with the word or mark that opens it."""
    words = [token.lower() for token in body]
    if not _CONDITIONS.isdisjoint(words):
        return [body]
    starts = []
    for start, end in pairwise([*_phrase_starts(words), len(body)]):
        # One word belongs to the list before it, as in "ribbing at the cuffs and hem".
        is_one_listed_word = body[start] in _LIST_SEPARATORS and end - start <= 2
        if not is_one_listed_word:
            starts.append(start)
    return _split_at(body, starts)


def _phrase_starts(words: Tokens) -> Iterator[int]:
    has_verb = bool(words) and words[0] in _DETERMINERS
    for index in range(1, len(words) - 1):
        previous, word, following = words[index - 1 : index + 2]
        has_verb = has_verb or previous in _VERB_SIGNS
        if _opens_clause(previous, word, following) or (not has_verb and _opens_phrase(previous, word, following)):
            yield index


def _opens_clause(previous: str, word: str, following: str) -> bool:
    return word == ";" or (word == "," and following in _CONJUNCTIONS) or (word in _REASONS and previous != ",")


def _opens_phrase(previous: str, word: str, following: str) -> bool:
    if previous in (",", "-") or following == "-":
        return False
    if (word, following) == ("in", "and"):  # "holds in and shapes"
        return False
    if word in _LIST_SEPARATORS:
        # "long, wide sleeves" and "cotton and silk blend" are one phrase each.
        is_plural = previous.endswith("s") and not previous.endswith("less")
        return is_plural or following in _ARTICLES or following in _RESUMING_OPENERS
    return word in _RESUMING_OPENERS


def _opener(phrase: Tokens) -> str:
    """Return the word or mark that opens an English phrase. For ", with a zip" it is "with"."""
    first, *rest = (token.lower() for token in phrase)
    return rest[0] if first == "," and rest and rest[0] in _RESUMING_OPENERS else first


def _repair_title(tokens: Tokens, constraints: Constraints) -> Tokens:
    """A title is a run of keywords, so any of them can go."""
    while violations := constraints.violations(tokens):
        start, end = span_of(violations[0], tokens, constraints)
        start, end = _widen_to_keyword(start, end, tokens)
        tokens = tokens[:start] + tokens[end:]

    kept: Tokens = []
    for token in tokens:
        longer = [*kept, token]
        if not constraints.fits(longer):
            break
        if not constraints.forbids(longer, finished=False):
            kept = longer

    while kept and (constraints.forbids(kept) or _is_unfinished(kept, constraints) or kept[-1] in _CLOSING_BRACKET_OF):
        kept.pop()
    return kept if any(map(is_word, kept)) else []


def _widen_to_keyword(start: int, end: int, tokens: Tokens) -> tuple[int, int]:
    """Add to a span what cannot stand without it: a denial, what it denies, a measure word, marks and brackets."""
    last = tokens[end - 1]
    following = tokens[end] if end < len(tokens) else ""
    denies_next = is_denial(last) or is_denial(last[-1])  # jieba cuts 韩版假 and 两件
    counts_next = last.isdecimal() and following.startswith(_MEASURE_WORDS)
    if denies_next or counts_next:
        end += 1
    while end < len(tokens) and tokens[end] in _JOINERS:
        end += 1
    if start > 0 and (is_denial(tokens[start - 1]) or tokens[start - 1] in _JOINERS):
        start -= 1
    is_bracketed = start > 0 and end < len(tokens) and _CLOSING_BRACKET_OF.get(tokens[start - 1]) == tokens[end]
    return (start - 1, end + 1) if is_bracketed else (start, end)


def span_of(violation: str, tokens: Tokens, constraints: Constraints) -> tuple[int, int]:
    """Return the start and end of the fewest neighbouring tokens that cause a violation."""
    start = 0
    end = len(tokens)
    while end - start > 1 and violation in constraints.violations(tokens[start + 1 : end]):
        start += 1
    while end - start > 1 and violation in constraints.violations(tokens[start : end - 1]):
        end -= 1
    return start, end


def _close_sentence(tokens: Tokens, stop: Tokens, constraints: Constraints) -> Tokens:
    """Drop the last tokens that ask for more, and add the stop. The result is empty if no word is left."""
    while tokens and _is_unfinished(tokens, constraints):
        tokens = tokens[:-1]
    return tokens + stop if any(map(is_word, tokens)) else []


def _is_unfinished(tokens: Tokens, constraints: Constraints) -> bool:
    return tokens[-1] in _CANNOT_END_SENTENCE or has_dangling_end(constraints.detokenize(tokens))


def _split_at(tokens: Tokens, starts: Sequence[int]) -> list[Tokens]:
    return [tokens[start:end] for start, end in pairwise([0, *starts, len(tokens)]) if start < end]
