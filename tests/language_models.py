"""Tiny, untrained language models in the hub's layout, and a shop without media for them to learn."""

from dataclasses import replace
from itertools import product

from benchmarks import untrained
from poet.guard.lexicon import Lexicon
from poet.inference.loading import load_captioner
from poet.models.config import LEXICON_FILE
from poet.models.registry import ModelSpec
from poet.text.segmentation import language_of
from poet.vision.spec import NO_EXTRACTOR
from tests.toy import Toy, fit, save_trained

NAMES = ("Alda", "Brio", "Cove", "Dune", "Esk", "Fenn")
TEXTS = {
    "dress": "{name} dress in cotton with long sleeves.\n- Side pockets\n- Round neck",
    "lamp": "{name} lamp with a round shade. It spreads a warm light.",
}
ROWS = [
    (0, f"name:{name}|type:{kind}|material:cotton", TEXTS[kind].format(name=name))
    for name, kind in product(NAMES, TEXTS)
]


def untrained_llama(folder, texts=tuple(text for *_, text in ROWS)):
    return untrained.untrained_llama(folder, texts)


def job_of(toy, base, options, **train):
    return replace(toy.job(**train), spec=ModelSpec(base, base, options).completed())


def captioner_of(folder, base, rows=ROWS, options=None, **train):
    """Train a model on rows without media, and load it as a user would."""
    toy = Toy(folder, rows, language=language_of(rows[0][-1]))
    job = job_of(toy, base, options or {}, **train)
    NO_EXTRACTOR.save(folder / "extractor")
    save_trained(job, fit(job), folder / "model", folder / "extractor")
    Lexicon.fit([(item.aspects, item.descriptions) for item in toy.items]).save(folder / "model" / LEXICON_FILE)
    return load_captioner(folder / "model")
