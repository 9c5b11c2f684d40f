"""Checks a caption's details against what the detector sees: which must go, and which a reviewer should look at."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from math import fsum, prod

from poet.details.caption import Caption, Doubt, Reason
from poet.details.detector import Detector
from poet.details.mentions import Mention, head_of, may_grow
from poet.details.tags import Tagging, find_conflicts, tag_product
from poet.details.vocabulary import TYPE_KEY
from poet.features.store import Features
from poet.guard.facts import fact_words
from poet.settings import Language
from poet.text.aspects import Aspect
from poet.text.segmentation import is_word, language_of, token_spans, tokenize
from poet.text.terms import canonical_key

# A detail's risk is the chance that the shop's own description would name a rival in its place.
MAX_RISK_TO_STATE = 0.35
MAX_RISK_WITHOUT_DOUBT = 0.17
MIN_PREFERENCE_TO_STATE = 0.5  # over its rivals, however seldom sellers name any
CONTRADICTED_RISK = 0.8
UNCHECKED_RISK = 0.5
# Sellers leave out much that is true, so a detail's chance of a mention is compared with that on products that have it.
MIN_SHARE_OF_TYPICAL = 0.08
MIN_TYPICAL = 0.25  # a pair of words that is harder to predict than this is a turn of phrase
MIN_MENTION_OF_NAME = 0.3  # for the noun that names a product without a type
MIN_SHARE_OF_EXPECTED_DETAILS = 0.3  # a caption with fewer is a stub
MAX_WORDS_WITHIN_DOUBT = 2  # such as "in the", between two doubted words


class DetailChecker:
    """What the detector makes of one product, applied to any number of captions. Details go by their names."""

    def __init__(self, detector: Detector, features: Features, aspects: Sequence[Aspect]) -> None:
        self.detector = detector
        self._vocabulary = detector.vocabulary
        self._aspects = aspects
        self._detection = detector.detect(features, aspects)
        self.is_familiar = self._detection.is_familiar
        self._is_foreign = self._vocabulary.foreign_to(aspects)
        self._risks: dict[str, float] = {}  # search asks at every word

        self.listed = self._names_in(aspects)
        # Of several values under one key, such as all the colours on sale, the media shows only one.
        value_counts = Counter(canonical_key(aspect.key) for aspect in aspects if aspect.key)
        self._vouched = self._names_in(aspect for aspect in aspects if value_counts[canonical_key(aspect.key)] <= 1)

        types = [aspect for aspect in aspects if canonical_key(aspect.key) == TYPE_KEY]
        self.product_type = types[0].value if types else ""
        self.type_names = set(map(head_of, self._names_in(types)))

    @cached_property
    def tagging(self) -> Tagging:
        return tag_product(self.detector, self._detection, self._aspects)

    def risk(self, name: str) -> float:
        """Return the chance that a detail is wrong, as far as the detector can tell."""
        if name not in self._risks:
            self._risks[name] = self._estimate_risk(name)
        return self._risks[name]

    def is_unlikely(self, name: str) -> bool:
        """Return whether a caption should not state this detail."""
        return self.risk(name) > MAX_RISK_TO_STATE

    def unlikely_details(self, tokens: Sequence[str], finished: bool = True) -> list[str]:
        """Return the details that a caption states and should not."""
        return [
            mention.name
            for mention in self._vocabulary.mentions(tokens)
            if self.is_unlikely(mention.name)
            and is_claim(mention, tokens)
            and (finished or not may_grow(mention, tokens))
        ]

    def agreement(self, tokens: Sequence[str]) -> float:
        """Return the F1 that a caption's details can expect against those of the shop's own description."""
        stated = {mention.name for mention in self._vocabulary.mentions(tokens)}
        mentioned = self._detection.mentioned
        shared = fsum(mentioned.get(name, 0) for name in stated)
        return 2 * shared / (len(stated) + sum(mentioned.values())) if shared else 0

    def count_listed(self, tokens: Sequence[str]) -> int:
        """Return how many of the details that the aspects list a caption states."""
        return len(self.listed & {mention.name for mention in self._vocabulary.mentions(tokens)})

    def undoubted(self, min_mention: float) -> set[str]:
        """Return the details without a doubt that the shop would mention with at least this probability."""
        likely = (name for name, probability in self._detection.mentioned.items() if probability >= min_mention)
        return {name for name in likely if not self.reason_to_doubt(name)}

    def reason_to_doubt(self, name: str) -> Reason | None:
        """Return why a reviewer should look at a detail that the detector can see, if there is a reason."""
        if name in self._disputed or self.risk(name) >= CONTRADICTED_RISK:
            return Reason.CONTRADICTED
        return Reason.NOT_CLEAR if self.risk(name) > MAX_RISK_WITHOUT_DOUBT else None

    def assess(self, text: str, may_be_brief: bool = False) -> Caption:
        """Return a finished caption with its confidence and doubts. `may_be_brief` is for a limit on its length."""
        language = language_of(text)
        if not self.is_familiar:
            return Caption.doubted_whole(text, Reason.UNFAMILIAR, language)

        tokens = tokenize(text, self._vocabulary.language)
        mentions = self._vocabulary.mentions(tokens)
        product_noun = self._vocabulary.opening_noun(tokens)
        risk_by_head: dict[str, float] = {}  # "long sleeves" and "puff sleeves" are seen or missed together
        doubted = []
        for mention in mentions:
            if not is_claim(mention, tokens):
                continue
            risk, reason = self._judge(mention, product_noun)
            head = head_of(mention.name)
            risk_by_head[head] = max(risk, risk_by_head.get(head, 0))
            if reason:
                doubted.append((mention, reason))

        doubts = list(_merge_into_doubts(doubted, tokens, text, language))
        confidence = prod((1 - risk for risk in risk_by_head.values()), start=1.0)
        if reason := self._reason_to_doubt_whole({mention.name for mention in mentions}, may_be_brief):
            doubts.append(Doubt(text, reason.in_language(language)))
            confidence *= 1 - UNCHECKED_RISK
        return Caption(text, round(confidence, 2), tuple(doubts))

    def _reason_to_doubt_whole(self, stated: set[str], may_be_brief: bool) -> Reason | None:
        if self._disputed and self._disputed.isdisjoint(stated):
            return Reason.CONFLICT
        expected_details = sum(self._detection.mentioned.values())
        if len(stated) < MIN_SHARE_OF_EXPECTED_DETAILS * expected_details and not may_be_brief:
            return Reason.TOO_LITTLE
        return None

    def _judge(self, mention: Mention, product_noun: str) -> tuple[float, Reason | None]:
        name = mention.name
        if name in self._disputed:
            return CONTRADICTED_RISK, Reason.CONTRADICTED
        is_checked = name in self.listed or name in self._detection.mentioned or self.risk(name) > 0
        if mention.is_word and not is_checked:  # an unknown pair counts through its words
            return UNCHECKED_RISK, Reason.UNCHECKED
        is_guessed_name = name == product_noun and not self.product_type and name not in self.listed
        if is_guessed_name and self._detection.mentioned.get(name, 1) < MIN_MENTION_OF_NAME:
            return UNCHECKED_RISK, Reason.NOT_CLEAR
        return self.risk(name), self.reason_to_doubt(name)

    def _estimate_risk(self, name: str) -> float:
        if name in self._vouched:
            return 0
        if self._is_foreign(name) or not self._vouched.isdisjoint(self._vocabulary.rivals.get(name, ())):
            return 1

        mentioned = self._detection.mentioned
        risks = [0.0]
        if name in mentioned and self.is_familiar:  # on any other product, every mention seems unlikely
            typical = self.detector.typical[name]
            is_predictable = typical >= MIN_TYPICAL or name == head_of(name)
            if is_predictable and mentioned[name] < MIN_SHARE_OF_TYPICAL * typical:
                risks.append(UNCHECKED_RISK)
        if name in self._detection.preferred:
            preference = self._preference(name)
            kind_is_named = min(1, sum(mentioned.get(value, 0) for value in [name, *self._vocabulary.rivals[name]]))
            is_preferred = preference >= MIN_PREFERENCE_TO_STATE
            risks.append((1 - preference) * (kind_is_named if is_preferred else 1))
        return max(risks)

    def _preference(self, name: str) -> float:
        """If the seller lists several values of a kind, such as the colours on sale, only those compete."""
        preferred = self._detection.preferred
        listed_rivals = self._vocabulary.rivals[name] & self.listed
        if name not in self.listed or not listed_rivals:
            return preferred[name]
        total = preferred[name] + sum(preferred.get(rival, 0) for rival in sorted(listed_rivals))
        return preferred[name] / total if total else 0

    @cached_property
    def _disputed(self) -> set[str]:
        """What the seller lists and the media contradicts. It may be stated, but not without a doubt."""
        conflicts = find_conflicts(self.detector, self._detection, self._aspects)
        return self._names_in(conflict.aspect for conflict in conflicts)

    def _names_in(self, aspects: Iterable[Aspect]) -> set[str]:
        return {name for aspect in aspects for name in self._vocabulary.names_in_aspect(aspect)}


def is_claim(mention: Mention, tokens: Sequence[str]) -> bool:
    """Return whether a mention states a fact. Praise, as in "soft jersey", does not."""
    end = mention.end if mention.is_word else mention.end - 1
    return bool(fact_words(tokens[mention.start : end]))


def _merge_into_doubts(
    doubted: Sequence[tuple[Mention, Reason]], tokens: Sequence[str], text: str, language: Language
) -> Iterator[Doubt]:
    """Yield one doubt for each run of doubted words, with the gravest of their reasons."""
    runs: list[tuple[int, int, set[Reason]]] = []
    for mention, reason in sorted(doubted, key=lambda entry: entry[0].start):
        if runs and _are_close(tokens[runs[-1][1] : mention.start]):
            start, end, reasons = runs.pop()
            runs.append((start, max(end, mention.end), reasons | {reason}))
        else:
            runs.append((mention.start, mention.end, {reason}))

    spans = token_spans(tokens, text)
    for start, end, reasons in runs:
        gravest = next(reason for reason in Reason if reason in reasons)
        yield Doubt(text[spans[start][0] : spans[end - 1][1]], gravest.in_language(language))


def _are_close(between: Sequence[str]) -> bool:
    return len(between) <= MAX_WORDS_WITHIN_DOUBT and all(map(is_word, between)) and not fact_words(between)
