"""What the detector may add to a caption: words in place of those that the guard removes, and sure details."""

from collections.abc import Sequence

from poet.details.mentions import Mention, head_of, may_grow, phrase_start, stem_of
from poet.details.ngrams import ORDER, last_ngram, ngrams
from poet.guard.constraints import Constraints
from poet.guard.details import DetailChecker, is_claim
from poet.guard.repair import Tokens, is_in_bullet
from poet.settings import Language
from poet.text.layout import BULLET
from poet.text.segmentation import SENTENCE_ENDS

# Each is a probability that the shop's own description would mention the detail.
MIN_MENTION_TO_REWORD = 0.1
MIN_MENTION_TO_ADD = 0.4
NAME_WINDOW = 10  # a rewording must name its product within this many tokens


class RewordingCheck:
    """Decides, a word at a time, whether a rewording keeps to its draft, the aspects and what the detector sees.

    A search that is kept from its favourite words writes nonsense, so it must also keep to the shop's own n-grams.
    """

    def __init__(self, details: DetailChecker, draft: Tokens) -> None:
        self._details = details
        self._vocabulary = details.detector.vocabulary
        self._draft_ngrams = set(ngrams(draft))

        mentions = self._vocabulary.mentions(draft)
        self._missed_aspects = details.listed - {mention.name for mention in mentions}
        self._product_names = details.type_names | {self._vocabulary.opening_noun(draft)}
        # Without "round neck", its "round" would only lead the search into a dead end.
        unlikely = details.unlikely_details(draft)
        dead_ends = {mention.start for mention in mentions if mention.name in unlikely}
        drafted = {mention.name for mention in mentions if not (mention.is_word and mention.start in dead_ends)}
        # An unfamiliar product's whole caption is doubted, and may well have described the wrong garment.
        seen = details.undoubted(MIN_MENTION_TO_REWORD if details.is_familiar else 0)
        self._allowed = {name for name in drafted | seen | details.listed if not details.is_unlikely(name)}
        self._beginnings = {name[:end] for name in self._allowed for end, letter in enumerate(name) if letter == " "}

    def __call__(self, tokens: Tokens, finished: bool) -> bool:
        """Return whether a rewording is still allowed, given that it was without its last token."""
        if not self._reads_well(tokens, finished) or self._lacks_name(tokens, finished):
            return False
        phrase = tokens[phrase_start(tokens) :]
        mentions = self._vocabulary.mentions(phrase)
        if not all(self._is_allowed(mention, phrase, finished) for mention in mentions):
            return False
        return not self._repeats_detail(mentions, tokens[: len(tokens) - len(phrase)])

    def _reads_well(self, tokens: Tokens, finished: bool) -> bool:
        ngram = last_ngram(tokens, finished)
        if ngram in self._draft_ngrams or ngram in self._details.detector.ngrams:
            return True
        return not finished and any(stem_of(token) in self._missed_aspects for token in tokens[-ORDER:])

    def _lacks_name(self, tokens: Tokens, finished: bool) -> bool:
        is_due = len(tokens) == NAME_WINDOW or (finished and len(tokens) < NAME_WINDOW)
        if not is_due:
            return False
        return self._product_names.isdisjoint(head_of(mention.name) for mention in self._vocabulary.mentions(tokens))

    def _is_allowed(self, mention: Mention, phrase: Sequence[str], finished: bool) -> bool:
        if mention.name in self._allowed or not is_claim(mention, phrase):
            return True
        if not finished and may_grow(mention, phrase):
            return mention.name in self._beginnings
        return not mention.is_word and not self._details.reason_to_doubt(mention.name)  # a new pair of allowed words

    def _repeats_detail(self, mentions: Sequence[Mention], earlier: Tokens) -> bool:
        new_details = {mention.name for mention in mentions if mention.end - mention.start > 1}
        return bool(new_details) and any(mention.name in new_details for mention in self._vocabulary.mentions(earlier))


def missing_details(details: DetailChecker, caption: Tokens, constraints: Constraints) -> Tokens:
    """Return the tokens of a last sentence with the sure details that a caption lacks, in the shop's own phrases."""
    if not details.is_familiar:
        return []
    vocabulary = details.detector.vocabulary
    sure = details.undoubted(MIN_MENTION_TO_ADD)
    stated = {mention.name for mention in vocabulary.mentions(caption)}

    added: list[Tokens] = []
    sentence: Tokens = []
    for phrase, names, head in vocabulary.phrases_within(sure):
        # "Puff sleeves" may follow "long sleeves", but "long puff sleeves" would say one thing twice.
        is_news = stated.isdisjoint(names - {head} or names)
        if not is_news or head in {head_of(mention.name) for mention in vocabulary.mentions(sentence)}:
            continue
        longer = _as_ending([*added, phrase], caption, vocabulary.language)
        if not constraints.forbids(caption + longer) and constraints.fits(caption + longer):
            added.append(phrase)
            stated |= names
            sentence = longer
    return sentence


def _as_ending(phrases: Sequence[Tokens], caption: Tokens, language: Language) -> Tokens:
    """Join phrases so that they can follow the caption: as a bullet, a sentence or more clauses, by how it ends."""
    comma = "，" if language == "zh" else ","
    last_joiner = "，" if language == "zh" else "and"
    tokens = list(phrases[0])
    for position, phrase in enumerate(phrases[1:], start=2):
        tokens += [last_joiner if position == len(phrases) else comma, *phrase]
    stop = caption[-1:] if caption[-1] in SENTENCE_ENDS else []
    if is_in_bullet(caption):
        return [BULLET, *tokens, *stop]
    return [*tokens, *stop] if stop else [comma, *tokens]
