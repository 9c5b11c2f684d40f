"""What a fine-tuned model reads of a product. Training and captioning share these, so that they cannot differ."""

import re
from collections.abc import Sequence

from poet.details.detector import Detector
from poet.features.store import Features
from poet.settings import Language
from poet.text.aspects import Aspect

MAX_ASPECTS_LENGTH = 400  # in characters, of all together
MAX_EXAMPLE_LENGTH = 600
MAX_DETAILS = 10
MIN_MENTION = 0.3  # the probability that the shop's own description would name a detail

_SENTENCE_CASE = re.compile("^[A-Z](?=[a-z])")  # but not the V of V-neck

# Of an example, the aspects, the details and the reply.
LABELS: dict[Language, tuple[str, str, str, str]] = {
    "en": ("Similar: ", "Product: ", "Seen: ", "Description:"),
    "zh": ("相似：", "商品：", "可见：", "描述："),
}


def writer_prompt(
    aspects: Sequence[Aspect], details: Sequence[str], examples: Sequence[str], language: Language
) -> str:
    """Return the text that a description continues. The nearest example comes last, where it is easiest to copy."""
    example_label, aspects_label, details_label, reply_label = LABELS[language]
    lines = [example_label + example[:MAX_EXAMPLE_LENGTH] for example in reversed(examples)]
    lines.append(aspects_label + aspects_line(aspects))
    if details:
        lines.append(details_label + ", ".join(details))
    return "\n".join([*lines, reply_label])


def aspects_line(aspects: Sequence[Aspect]) -> str:
    return " ".join("; ".join(map(str, _aspects_that_fit(aspects))).split())


def aspects_left_out(aspects: Sequence[Aspect]) -> list[str]:
    shown = _aspects_that_fit(aspects)
    return [str(aspect) for aspect in aspects if aspect not in shown]


def _aspects_that_fit(aspects: Sequence[Aspect]) -> list[Aspect]:
    """Return the aspects that a prompt has room for. The longest go first, as they tend to be lists of sizes."""
    room = MAX_ASPECTS_LENGTH
    kept = set()
    for aspect in sorted(aspects, key=lambda aspect: len(str(aspect))):
        room -= len(str(aspect))
        if room >= 0:
            kept.add(aspect)
    return [aspect for aspect in aspects if aspect in kept]


def seen_details(detector: Detector | None, features: Features, aspects: Sequence[Aspect]) -> list[str]:
    """Return the details that the shop would probably mention, the likeliest first. "Long sleeves" covers "long"."""
    if detector is None or not features.size:
        return []
    mentioned = detector.detect(features, aspects).mentioned
    likely = sorted((name for name in mentioned if mentioned[name] >= MIN_MENTION), key=lambda name: -mentioned[name])
    covered = {word for name in likely if " " in name for word in name.split()}
    labels = [detector.vocabulary.labels[name] for name in likely if name not in covered]
    return [_SENTENCE_CASE.sub(lambda initial: initial[0].lower(), label) for label in labels[:MAX_DETAILS]]
