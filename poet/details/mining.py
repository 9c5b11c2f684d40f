"""Learns a catalogue's details from its text alone: which there are, and which of them exclude each other."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from poet.details.mentions import Mention, find_mentions, head_of, learn_nouns, split_phrases, stem_of
from poet.details.vocabulary import TYPE_KEY, DetailVocabulary, aspect_name, key_of
from poet.settings import Language
from poet.text.aspects import Aspect
from poet.text.segmentation import detokenize, has_chinese

MIN_WORD_MENTIONS = 3
MIN_PAIR_MENTIONS = 5
MAX_DETAILS = 2000
MAX_ASPECTS = 256
MIN_SHARE_ALONE = 0.15  # of a word's uses, for it to be a phrase by itself

# Two things exclude each other if chance would often put them in one description, and they seldom are.
MIN_EXPECTED_TOGETHER = 3
MAX_SHARE_OF_EXPECTED = 0.25
MIN_EXPECTED_WITH_TYPE = 8  # stricter, since no picture can overrule it
MAX_SHARE_WITH_TYPE = 0.05

_FIRST_OPENERS = {"with", ".", "。"}  # what comes before the first item of a list
_OPENERS = _FIRST_OPENERS | {"and", ",", "，", "、", "；"}
_ARTICLES = {"a", "an"}

Rows = Mapping[str, set[int]]  # for each name, the products that have it


class Description(NamedTuple):
    """What one training product says of itself."""

    tokens: list[str]
    aspects: Sequence[Aspect]


def mine_vocabulary(descriptions: Sequence[Description], language: Language) -> DetailVocabulary:
    """Return the details and the aspects that these training products have often enough."""
    texts = [description.tokens for description in descriptions]
    nouns = learn_nouns(texts)
    mentions = [list(find_mentions(tokens, nouns)) for tokens in texts]
    details, kinds = _details_and_kinds(mentions)

    aspect_rows = _rows_by_name(map(aspect_name, description.aspects) for description in descriptions)
    frequent_aspects = [name for name in _commonest_first(aspect_rows) if len(aspect_rows[name]) >= MIN_WORD_MENTIONS]
    aspects = frequent_aspects[:MAX_ASPECTS]
    spellings = {aspect_name(aspect): str(aspect) for product in descriptions for aspect in product.aspects}
    types = {name: aspect_rows[name] for name in aspects if key_of(name) == TYPE_KEY}
    return DetailVocabulary(
        language=language,
        nouns=sorted(nouns),
        labels=_usual_wordings(details, texts, mentions, language),
        kinds=kinds,
        phrases=_standing_phrases(texts, nouns, language),
        aspects={name: spellings[name] for name in aspects},
        foreign=_foreign_details(types, details, len(descriptions)),
    )


def _details_and_kinds(mentions: Sequence[list[Mention]]) -> tuple[Rows, list[list[str]]]:
    rows = _rows_by_name([mention.name for mention in found] for found in mentions)
    frequent = [name for name in _commonest_first(rows) if _is_frequent(name, rows[name])]
    kinds = _exclusive_kinds({name: rows[name] for name in frequent[:MAX_DETAILS]}, len(mentions))

    # A Chinese pair without rivals, such as 紫色波点, says no more than its words do.
    words = {mention.name for found in mentions for mention in found if mention.is_word}
    useful = words.union(*kinds)
    names = [name for name in frequent if name in useful or not has_chinese(name)]
    return {name: rows[name] for name in names[:MAX_DETAILS]}, kinds


def _rows_by_name(names_by_row: Iterable[Iterable[str]]) -> Rows:
    rows = defaultdict(set)
    for row, names in enumerate(names_by_row):
        for name in names:
            rows[name].add(row)
    return rows


def _commonest_first(rows: Rows) -> list[str]:
    return sorted(rows, key=lambda name: (-len(rows[name]), name))


def _is_frequent(name: str, rows: set[int]) -> bool:
    return len(rows) >= (MIN_WORD_MENTIONS if name == head_of(name) else MIN_PAIR_MENTIONS)


def _usual_wordings(
    details: Rows, texts: Sequence[list[str]], mentions: Sequence[list[Mention]], language: Language
) -> dict[str, str]:
    wordings: dict[str, Counter[str]] = {name: Counter() for name in details}
    for tokens, found in zip(texts, mentions, strict=True):
        for name, start, end, _ in found:
            if name in wordings:
                wordings[name][detokenize(tokens[start:end], language)] += 1
    return {name: counts.most_common(1)[0][0] for name, counts in wordings.items()}


def _are_exclusive(first: set[int], second: set[int], population: int, min_expected: int, max_share: float) -> bool:
    expected = len(first) * len(second) / population
    return expected >= min_expected and len(first & second) <= max_share * expected


def _exclusive_kinds(details: Rows, catalog_size: int) -> list[list[str]]:
    """Group the details that share a head and exclude each other, as "long sleev" and "short sleev" do."""
    by_head = defaultdict(list)
    for name in details:
        if name != head_of(name):
            by_head[head_of(name)].append(name)

    kinds: list[list[str]] = []
    for head, names in sorted(by_head.items(), key=lambda group: len(group[0])):  # Chinese words before their pairs
        if has_chinese(head):
            kinds += _group_rivals(_chinese_rows(names, details, kinds), catalog_size)
        else:
            rows = {name: details[name] for name in names}
            kinds += _group_rivals(rows, len(set().union(*rows.values())))
    return kinds


def _chinese_rows(names: list[str], details: Rows, kinds: list[list[str]]) -> Rows:
    """A Chinese modifier says the same before any head, so it is judged on all its uses, and only once.

    圆领设计 and 开叉设计 are rivals only if 圆领 and 开叉 are. 红色波点 needs no kind, since 红色 has one.
    """
    has_kind = {name for kind in kinds for name in kind}
    rows = {}
    for name in names:
        modifier = name.partition(" ")[0]
        as_word = stem_of(modifier) if len(modifier) > 1 else ""
        if as_word not in has_kind:
            rows[name] = details[name] | details.get(as_word, set())
    return rows


def _group_rivals(rows: Rows, population: int) -> Iterator[list[str]]:
    """A detail is compared with all of a kind's members at once, which gives enough evidence for a rare one too."""
    placed: set[str] = set()
    for first in rows:
        if first in placed:
            continue
        kind = [first]
        kind_rows = set(rows[first])
        for name in rows:
            if _are_exclusive(kind_rows, rows[name], population, MIN_EXPECTED_TOGETHER, MAX_SHARE_OF_EXPECTED):
                kind.append(name)
                kind_rows |= rows[name]
        if len(kind) > 1:
            placed.update(kind)
            yield kind


def _foreign_details(types: Rows, details: Rows, population: int) -> dict[str, list[str]]:
    """A skirt has no neckline, whatever the model in its video wears above it."""
    candidates = defaultdict[str, set[int]](set)
    for name, rows in details.items():
        candidates[head_of(name)] |= rows  # so that a rare neckline is as foreign as a common one
        candidates[name] |= rows
    return {
        product_type: [
            name
            for name, rows in candidates.items()
            if _are_exclusive(typed, rows, population, MIN_EXPECTED_WITH_TYPE, MAX_SHARE_WITH_TYPE)
        ]
        for product_type, typed in types.items()
    }


def _standing_phrases(texts: Sequence[list[str]], nouns: set[str], language: Language) -> list[list[str]]:
    """Return the frequent phrases that say something by themselves, such as "flared legs" and "hood".

    A text's opening names the product, and a word after "and" may only go on with a list, as in "at the cuffs and hem".
    """
    counts: Counter[tuple[str, ...]] = Counter()
    word_counts: Counter[str] = Counter()
    for tokens in texts:
        word_counts.update(token.lower() for token in tokens)
        for phrase in split_phrases(tokens, nouns)[1:]:
            start = phrase[0].start
            end = phrase[-1].end
            opener = tokens[start - 2] if tokens[start - 1].lower() in _ARTICLES else tokens[start - 1]
            openers = _OPENERS if end - start > 1 else _FIRST_OPENERS
            if opener.lower() in openers and (end == len(tokens) or tokens[end].lower() in _OPENERS):
                first, *rest = tokens[start:end]
                has_opening_capital = language == "en" and len(first) > 1 and first.istitle()
                counts[(first.lower() if has_opening_capital else first, *rest)] += 1

    def stands_alone(phrase: tuple[str, ...]) -> bool:
        return len(phrase) > 1 or counts[phrase] >= MIN_SHARE_ALONE * word_counts[phrase[0].lower()]

    frequent = (phrase for phrase, count in counts.most_common(MAX_DETAILS) if count >= MIN_PAIR_MENTIONS)
    return [list(phrase) for phrase in frequent if stands_alone(phrase)]
