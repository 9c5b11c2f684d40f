"""Checks a caption's details against what the detector sees: which to leave out, which to add and which to doubt."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from math import prod

from poet.details.caption import Caption, Doubt, Reason
from poet.details.detector import Detector
from poet.details.mentions import Mention, head_of
from poet.details.tags import Tagging, find_conflicts, tag_product
from poet.features.store import Features
from poet.guard.constraints import Constraints
from poet.guard.facts import fact_words
from poet.guard.repair import Tokens, sentences
from poet.settings import Language
from poet.text.aspects import Aspect
from poet.text.segmentation import SENTENCE_ENDS, language_of, tokenize
from poet.text.terms import canonical_key

# A detail's chance of being right decides what happens to it.
MIN_CHANCE_TO_STATE = 0.5
MIN_CHANCE_WITHOUT_DOUBT = 0.75
MAX_CHANCE_IF_CONTRADICTED = 0.2
UNCHECKED_CHANCE = 0.5
# Sellers leave out much that is true. So a detail counts as certain once it is this likely to be mentioned,
# as a share of how likely that is on the products that have it.
CERTAIN_SHARE_OF_TYPICAL = 0.3
MIN_MENTION_TO_ADD = 0.5


class DetailChecker:
    """What the detector makes of one product, applied to any number of captions."""

    def __init__(self, detector: Detector, features: Features, aspects: Sequence[Aspect]) -> None:
        self._detector = detector
        self._vocabulary = vocabulary = detector.vocabulary
        self.language = vocabulary.language
        self._aspects = aspects
        self._detection = detector.detect(features, aspects)

        # Of several values under one key, such as all the colours on sale, the media shows only one.
        value_counts = Counter(canonical_key(aspect.key) for aspect in aspects if aspect.key)
        self._listed = self._names_in(aspects)
        self._vouched = self._names_in(aspect for aspect in aspects if value_counts[canonical_key(aspect.key)] <= 1)

        self._is_foreign = vocabulary.foreign_to(aspects)
        self._unlikely_in_sentence = lru_cache(maxsize=None)(self._unlikely_in)  # search asks at every word

    def chance(self, name: str) -> float | None:
        """Return the chance that a detail is right, or None if neither the aspects nor the detector can tell."""
        if name in self._vouched:
            return 1
        if self._is_foreign(name):
            return 0
        chances = []
        if name in self._detection.preferred:
            chances.append(self._detection.preferred[name])
        if name in self._detection.mentioned:
            certain = CERTAIN_SHARE_OF_TYPICAL * self._detector.typical[name]
            chances.append(min(1, self._detection.mentioned[name] / certain))
        return min(chances, default=None)

    @cached_property
    def tagging(self) -> Tagging:
        return tag_product(self._detector, self._detection, self._aspects)

    def unlikely_details(self, tokens: Sequence[str], finished: bool = True) -> list[str]:
        """Return the names of the details that a caption should not state."""
        *complete, last = map(tuple, sentences(list(tokens)) or [[]])
        unlikely = [name for sentence in complete for name in self._unlikely_in_sentence(sentence, True)]
        return unlikely + self._unlikely_in_sentence(last, finished)

    @cached_property
    def sure_phrases(self) -> list[Tokens]:
        """The shop's own phrases for what the detector is sure of, the likeliest first."""
        if not self._detection.is_familiar:
            return []
        likely = {name for name, chance in self._detection.mentioned.items() if chance >= MIN_MENTION_TO_ADD}
        sure = {name for name in likely if (self.chance(name) or 0) >= MIN_CHANCE_WITHOUT_DOUBT}
        phrases = [(phrase, names) for phrase, names in self._vocabulary.phrase_names if names <= sure]
        phrases.sort(key=lambda entry: -min(map(self._detection.mentioned.__getitem__, entry[1])))
        return [phrase for phrase, _ in phrases]

    def missing_details(self, tokens: Tokens, constraints: Constraints) -> Tokens:
        """Return the tokens of a last sentence with the sure details that a caption lacks, or none."""
        added: list[Tokens] = []
        sentence: Tokens = []
        for phrase in self.sure_phrases:
            if not self._is_news(phrase, tokens + sentence):
                continue
            longer = _list_sentence([*added, phrase], tokens, self.language)
            if not constraints.forbids(tokens + longer) and constraints.fits(tokens + longer):
                added.append(phrase)
                sentence = longer
        return sentence

    def assess(self, text: str) -> Caption:
        """Return a finished caption with its confidence and doubts."""
        language = language_of(text)
        if not self._detection.is_familiar:
            return Caption.doubted_whole(text, Reason.UNFAMILIAR, language)

        tokens = tokenize(text, self.language)
        judged = list(self._judge(tokens))
        lowest_by_head: dict[str, float] = {}  # "long sleeves" and "sleeves" stand or fall together
        for mention, chance, _ in judged:
            lowest_by_head[head_of(mention.name)] = min(chance, lowest_by_head.get(head_of(mention.name), 1))
        doubted = [(mention, reason) for mention, _, reason in judged if reason]
        confidence = round(float(prod(lowest_by_head.values())), 3)
        return Caption(text, confidence, tuple(_merge_into_doubts(doubted, tokens, text, language)))

    def _judge(self, tokens: Tokens) -> Iterator[tuple[Mention, float, Reason | None]]:
        conflicts = find_conflicts(self._detector, self._detection, self._aspects)
        disputed = self._names_in(conflict.aspect for conflict in conflicts)
        for mention in self._vocabulary.mentions(tokens):
            chance = MAX_CHANCE_IF_CONTRADICTED if mention.name in disputed else self.chance(mention.name)
            if chance is None:
                if self._is_unchecked_fact(mention, tokens):
                    yield mention, UNCHECKED_CHANCE, Reason.UNCHECKED
            elif chance <= MAX_CHANCE_IF_CONTRADICTED:
                yield mention, chance, Reason.CONTRADICTED
            else:
                yield mention, chance, Reason.NOT_CLEAR if chance < MIN_CHANCE_WITHOUT_DOUBT else None

    def _is_unchecked_fact(self, mention: Mention, tokens: Tokens) -> bool:
        """A pair of words counts only through its words, and praise is no fact."""
        is_fact = bool(fact_words(tokens[mention.start : mention.end]))
        return mention.is_word and is_fact and mention.name not in self._listed

    def _unlikely_in(self, sentence: tuple[str, ...], finished: bool) -> list[str]:
        unlikely = []
        for mention in self._vocabulary.mentions(sentence):
            may_grow = not finished and mention.is_word and sentence[mention.end :] in ((), ("-",), ("/",))
            chance = self.chance(mention.name)
            if chance is not None and chance < MIN_CHANCE_TO_STATE and not may_grow:  # "long" into "long-sleeved"
                unlikely.append(mention.name)
        return unlikely

    def _is_news(self, phrase: Tokens, caption: Tokens) -> bool:
        """Return whether a phrase is about something that the caption does not speak of."""
        heads = {head_of(mention.name) for mention in self._vocabulary.mentions(caption)}
        subjects = {head_of(mention.name) for mention in self._vocabulary.mentions(phrase)}
        return heads.isdisjoint(subjects)

    def _names_in(self, aspects: Iterable[Aspect]) -> set[str]:
        return {name for aspect in aspects for name in self._vocabulary.names_in(aspect.value)}


def _list_sentence(phrases: Sequence[Tokens], caption: Tokens, language: Language) -> Tokens:
    """Join phrases so that they can follow the caption: as a sentence, or as more clauses if it has no full stop."""
    comma, last_joiner = ("，", "，") if language == "zh" else (",", "and")
    tokens = list(phrases[0])
    for position, phrase in enumerate(phrases[1:], start=2):
        tokens += [last_joiner if position == len(phrases) else comma, *phrase]
    return [*tokens, caption[-1]] if caption[-1] in SENTENCE_ENDS else [comma, *tokens]


def _merge_into_doubts(
    doubted: Sequence[tuple[Mention, Reason]], tokens: Tokens, text: str, language: Language
) -> Iterator[Doubt]:
    """Yield one doubt for each run of doubted words, with the gravest of their reasons."""
    runs: list[tuple[int, int, set[Reason]]] = []
    for mention, reason in sorted(doubted, key=lambda entry: entry[0].start):
        if runs and mention.start <= runs[-1][1]:
            start, end, reasons = runs.pop()
            runs.append((start, max(end, mention.end), reasons | {reason}))
        else:
            runs.append((mention.start, mention.end, {reason}))

    offsets = _offsets(tokens, text)
    for start, end, reasons in runs:
        gravest = next(reason for reason in Reason if reason in reasons)
        yield Doubt(text[offsets[start] : offsets[end - 1] + len(tokens[end - 1])], gravest.in_language(language))


def _offsets(tokens: Tokens, text: str) -> list[int]:
    """Return where each token starts in its text."""
    offsets = []
    position = 0
    for token in tokens:
        position = max(position, text.find(token, position))
        offsets.append(position)
        position += len(token)
    return offsets
