"""Whether a product's confident details change when its clip is cut a second later, or its photos are reordered."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av

from benchmarks.garment_details import stated_values
from poet.catalog.items import Item
from poet.catalog.media_finder import VIDEO_SUFFIXES
from poet.details.caption import Caption
from poet.inference.captioner import Captioner
from poet.inference.scoring import NO_CAPTION

CUT_SECONDS = 1
CONFIDENT = 0.9
UNLIKELY = 0.5
LOSSLESS = {"qp": "0", "preset": "ultrafast"}  # so that the frames that are kept do not change
COLUMNS = ("products", "sure_tags", "tags_changed", "sure_details", "contradicted", "dropped")


class ReadingPair(NamedTuple):
    """A product, and other media that show the same."""

    product: Item
    other_media: list[str]


def reading_pairs(products: Sequence[Item], folder: Path) -> list[ReadingPair]:
    """Pair each product with its files in reverse order and its videos cut, which are written to `folder`.

    A product that this leaves as it was, such as one with a single photo, is left out.
    """
    pairs = []
    for number, product in enumerate(products):
        other_media = []
        for position, name in enumerate(reversed(product.media)):
            cut = folder / f"{number}-{position}.mp4"
            is_cut = Path(name).suffix.lower() in VIDEO_SUFFIXES and cut_start(Path(name), cut)
            other_media.append(str(cut) if is_cut else name)
        if other_media == product.media:
            print(f"{product.id} is left out: it has only one picture")
        else:
            pairs.append(ReadingPair(product, other_media))
    return pairs


def cut_start(video: Path, target: Path) -> bool:
    """Write the video without its first second, or its first half if that is less. Return whether a frame is left."""
    with av.open(video) as source, av.open(target, "w") as output:
        original = source.streams.video[0]
        stream = output.add_stream("libx264", original.average_rate, LOSSLESS)
        time_base = original.time_base or Fraction(1, av.time_base)
        stream.time_base = time_base
        for name in ("width", "height", "pix_fmt", "colorspace", "color_range", "color_primaries", "color_trc"):
            setattr(stream.codec_context, name, getattr(original.codec_context, name))
        stream.codec_context.time_base = time_base

        seconds = min(CUT_SECONDS, (source.duration or math.inf) / av.time_base / 2)
        start = (original.start_time or 0) + round(seconds / time_base)
        kept = 0
        for frame in source.decode(original):
            if frame.pts is None or frame.pts < start:
                continue
            if not kept:
                stream.set_display_rotation(frame.rotation)
            frame.pts -= start
            output.mux(stream.encode(frame))
            kept += 1
        if kept:
            output.mux(stream.encode())
    return bool(kept)


def figures(captioner: Captioner, pairs: Sequence[ReadingPair]) -> dict[str, float]:
    """Return counts over all products, and print each change.

    - `sure_tags`: the tags that are confident in either reading. `tags_changed`: those that the other finds unlikely.
    - `sure_details`: the details that either caption states outside its doubts.
    - `contradicted`: those for whose kind the other caption states, outside its doubts, only another value.
    - `dropped`: the rest of those that the other caption does not state at all.
    """
    totals: Counter[str] = Counter(products=len(pairs))
    for product, other_media in pairs:
        readings = (product.media, other_media)
        tags = [
            {tag.text: tag.probability for tag in captioner.tag(media, _aspects(product)).tags} for media in readings
        ]
        captions = [_caption(captioner, product, media) for media in readings]
        findings = compare_tags(*tags) | compare_captions(*captions)
        totals.update({name: len(found) for name, found in findings.items()})
        for name in ("tags_changed", "contradicted", "dropped"):
            if findings[name]:
                print(f"{product.id}: {name}: {', '.join(sorted(findings[name]))}")
    return {name: totals[name] for name in COLUMNS}


def compare_tags(first: Mapping[str, float], second: Mapping[str, float]) -> dict[str, set[str]]:
    """Return the `sure_tags` and `tags_changed` of two readings' probabilities. An absent tag has none."""
    sure = {tag for tags in (first, second) for tag, probability in tags.items() if probability >= CONFIDENT}
    changed = {tag for tag in sure if min(first.get(tag, 0), second.get(tag, 0)) < UNLIKELY}
    return {"sure_tags": sure, "tags_changed": changed}


def compare_captions(first: Caption, second: Caption) -> dict[str, set[str]]:
    """Return the `sure_details`, `contradicted` and `dropped` of two readings' captions."""
    findings: dict[str, set[str]] = {"sure_details": set(), "contradicted": set(), "dropped": set()}
    for caption, other in ((first, second), (second, first)):
        sure_in_other = stated_values(_without_doubts(other))
        all_in_other = stated_values(other.text)
        for kind, values in stated_values(_without_doubts(caption)).items():
            for value in values:
                detail = f"{kind} {value}"
                findings["sure_details"].add(detail)
                if value in all_in_other.get(kind, ()):
                    continue
                is_contradicted = kind in sure_in_other and values.isdisjoint(sure_in_other[kind])
                findings["contradicted" if is_contradicted else "dropped"].add(detail)
    return findings


def _without_doubts(caption: Caption) -> str:
    text = caption.text
    for doubt in sorted(caption.doubts, key=lambda doubt: len(doubt.text), reverse=True):
        text = text.replace(doubt.text, "doubted")  # a word, so that "long puff sleeves" stay long without "puff"
    return text


def _aspects(product: Item) -> list[str]:
    return list(map(str, product.aspects))


def _caption(captioner: Captioner, product: Item, media: Sequence[str]) -> Caption:
    (result,) = captioner.caption_batch([captioner.make_request(media, _aspects(product))])
    return result.checked[0] if result.checked else NO_CAPTION
