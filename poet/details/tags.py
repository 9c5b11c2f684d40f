"""What a product's media shows by itself, and where that contradicts the seller's aspects."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from poet.details.detector import Detection, Detector
from poet.details.vocabulary import aspect_name, key_of
from poet.text.aspects import Aspect

MIN_TAG_PROBABILITY = 0.5
# A conflict needs the media to speak both against the seller's value and for another.
MAX_PROBABILITY_IF_WRONG = 0.02
MIN_PROBABILITY_IF_SHOWN = 0.9


class Tag(NamedTuple):
    """An aspect, such as "colour:Black", or a detail, such as "V-neck", that the media shows."""

    text: str
    probability: float


class Conflict(NamedTuple):
    """One of the seller's aspects, and what the media shows in its place."""

    aspect: Aspect
    shown: Tag


class Tagging(NamedTuple):
    """What `poet tag` reports of one product."""

    tags: list[Tag]
    conflicts: list[Conflict]
    is_familiar: bool  # if not, the model has learned no product like this one, and the tags are guesses
    unchecked: list[Aspect]  # which the detector cannot judge

    def to_json(self) -> dict[str, Any]:
        return {
            "tags": [tag._asdict() for tag in self.tags],
            "conflicts": [{"aspect": str(aspect), "shown": shown._asdict()} for aspect, shown in self.conflicts],
            "unchecked": list(map(str, self.unchecked)),
            "familiar": self.is_familiar,
        }


def tag_product(detector: Detector, detection: Detection, aspects: Sequence[Aspect]) -> Tagging:
    """Return the likely aspects and then the likely details, each from the likeliest down."""
    vocabulary = detector.vocabulary
    listed = detector.listed(detection.vector)
    aspect_tags = [Tag(vocabulary.aspects[name], probability) for name, probability in listed.items()]

    is_foreign = vocabulary.foreign_to(aspects)
    details = _detail_probabilities(detector, detection)
    detail_tags = [
        Tag(vocabulary.labels[name], probability)
        for name, probability in details.items()
        if name in vocabulary.taggable and not is_foreign(name)
    ]
    tags = [*_likeliest_first(aspect_tags), *_likeliest_first(detail_tags)]
    judged = vocabulary.taggable.intersection(detector.without_aspects.preferred.names)
    unchecked = [
        aspect
        for aspect in aspects
        if aspect_name(aspect) not in listed and vocabulary.names_in_aspect(aspect).isdisjoint(judged)
    ]
    return Tagging(tags, find_conflicts(detector, detection, aspects), detection.is_familiar, unchecked)


def find_conflicts(detector: Detector, detection: Detection, aspects: Sequence[Aspect]) -> list[Conflict]:
    """Return the aspects that the media contradicts. Of several values under one key, it need show only one."""
    if not aspects or not detection.is_familiar:
        return []
    listed = detector.listed(detection.vector)
    preferred = detector.without_aspects.preferred(detection.vector)

    by_key = defaultdict(list)
    for aspect in aspects:
        by_key[key_of(aspect_name(aspect)) or aspect.value].append(aspect)

    conflicts = []
    for values in by_key.values():
        shown = {aspect: _likeliest_first(_shown_instead(detector, aspect, listed, preferred)) for aspect in values}
        if all(shown.values()):
            conflicts += [Conflict(aspect, tags[0]) for aspect, tags in shown.items()]
    return conflicts


def _shown_instead(
    detector: Detector, aspect: Aspect, listed: dict[str, float], preferred: dict[str, float]
) -> Iterator[Tag]:
    """Yield each aspect or detail that the media shows in this aspect's place."""
    vocabulary = detector.vocabulary
    name = aspect_name(aspect)
    if aspect.key and listed.get(name, 1) <= MAX_PROBABILITY_IF_WRONG:
        for other, probability in listed.items():
            if key_of(other) == key_of(name) and probability >= MIN_PROBABILITY_IF_SHOWN:
                yield Tag(vocabulary.aspects[other], probability)

    for detail in sorted(vocabulary.names_in_aspect(aspect)):
        if preferred.get(detail, 1) <= MAX_PROBABILITY_IF_WRONG and detail in vocabulary.taggable:
            for rival in vocabulary.rivals[detail]:
                if preferred.get(rival, 0) >= MIN_PROBABILITY_IF_SHOWN:
                    yield Tag(vocabulary.labels[rival], preferred[rival])


def _detail_probabilities(detector: Detector, detection: Detection) -> dict[str, float]:
    """A detail must be likely to be mentioned at all, and likelier than those that it excludes."""
    mentioned = detector.without_aspects.mentioned(detection.vector)
    preferred = detector.without_aspects.preferred(detection.vector)
    return {name: min(probability, preferred.get(name, 1)) for name, probability in mentioned.items()}


def _likeliest_first(tags: Iterable[Tag]) -> list[Tag]:
    likely = [Tag(tag.text, round(tag.probability, 2)) for tag in tags if tag.probability >= MIN_TAG_PROBABILITY]
    return sorted(likely, key=lambda tag: (-tag.probability, tag.text))
