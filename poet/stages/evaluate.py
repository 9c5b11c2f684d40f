"""Caption and score one cell's validation and test rows."""

import time
from collections.abc import Callable, Sequence
from itertools import compress

from poet.captioner import Captioner
from poet.card import Usage
from poet.catalog.items import Item, load_items
from poet.evaluation.content import aspect_mentions, distinct_ngrams, novel_rows
from poet.evaluation.faults import add_faults
from poet.evaluation.metrics import MIN_ITEMS_FOR_CIDER, Scores, ranking_metric, score, tokenized
from poet.features.store import FeatureStore, Rows
from poet.files import digest, write_json, write_json_lines
from poet.hardware import describe_device
from poet.models.writing import BATCH_SIZE
from poet.orders import ONE, Order
from poet.settings import Language
from poet.text.codec import Codec
from poet.text.flaws import is_malformed
from poet.workspace.layout import Cell, Workspace
from poet.workspace.records import Evaluation, Training

ITEMS_TO_TELL_MALFORMED = 64


def run(workspace: Workspace, cell: Cell) -> None:
    data, outputs = workspace.data(cell.dataset), workspace.outputs(cell)
    items, store, captioner = load_items(data.items), FeatureStore(data.features), _load(workspace, cell)
    language = captioner.codec.language
    print(f"{cell}: captioning on {describe_device(captioner.model.device)}")
    val, test = store.split(items, "val"), store.split(items, "test")

    def captions_for(rows: list[Item]) -> list[str]:
        return captioner.write([store[item.id] for item in rows], [item.aspects for item in rows])

    val_corpus = tokenized(captions_for(val), [item.descriptions for item in val], language)
    start = time.perf_counter()
    captions = captions_for(test)
    rate = len(test) / (time.perf_counter() - start)
    scores, diversity = _measure(captions, test, Codec.load(data.codec))
    add_faults(scores, captions, test, captioner.lexicon, captioner.codec)

    train = store.split(items, "train")
    deciding = deciding_rows(val, train, language)
    evaluation = Evaluation(
        identity=Training.load(outputs.training).identity,
        search=captioner.search.model_dump(),
        validation_rows=digest(
            language, [(item.id, item.digests, item.aspects, item.descriptions) for item in deciding]
        ),
        selection_metric=ranking_metric(len(val)),
        val=score(val_corpus, with_meteor=False).values,
        test=scores.values | diversity,
        not_computed=scores.not_computed,
        captions_per_second=rate,
        guarded_val=guarded_scores(captioner, deciding, train, lambda item: store[item.id]),
    )
    rows = (
        {"id": item.id, "caption": caption, "references": item.descriptions, "aspects": list(map(str, item.aspects))}
        for item, caption in zip(test, captions, strict=True)
    )
    write_json_lines(outputs.captions, rows)
    scores.save(outputs.counts)
    label = {"data": "synthetic"} if captioner.card.synthetic else {}
    write_json(outputs.metrics, label | {"val": evaluation.val, "test": evaluation.test})
    evaluation.save(outputs.evaluation)
    print(f"{cell}: {len(test):,} {'synthetic ' * captioner.card.synthetic}test items", *scores.lines(), sep="\n  ")


def _load(workspace: Workspace, cell: Cell) -> Captioner:
    usage = Usage(search=workspace.settings.search, trust_code=True)  # the workspace has just trained it
    return Captioner(workspace.outputs(cell).model, usage=usage)


def deciding_rows(val: list[Item], train: Sequence[Item], language: Language) -> list[Item]:
    """The validation items that choose the champion: if enough are left, those without a near-duplicate in training.

    CIDEr is ten times its usual size on a near-duplicate, so a few of them would decide for the look-up.
    """
    if len(val) < MIN_ITEMS_FOR_CIDER:
        return val
    training = [text for item in train for text in item.descriptions]
    novel = list(compress(val, novel_rows([item.descriptions for item in val], training, language)))
    return novel if len(novel) >= MIN_ITEMS_FOR_CIDER else val


def guarded_scores(
    captioner: Captioner, val: Sequence[Item], train: Sequence[Item], features: Callable[[Item], Rows]
) -> dict[str, float]:
    """The validation scores of what a user gets by default.

    `malformed` is the percentage of captions that are so before the guard, or empty after it. A few validation items
    can hide that by luck, and it takes no reference to tell, so some training items are then tried too.
    """
    captions, malformed = _guarded(captioner, val, features)
    corpus = tokenized(captions, [item.descriptions for item in val], captioner.codec.language)
    if len(val) < ITEMS_TO_TELL_MALFORMED:
        malformed = max(malformed, _guarded(captioner, train[:ITEMS_TO_TELL_MALFORMED], features)[1])
    return score(corpus, with_meteor=False).values | {"malformed": malformed}


def _guarded(captioner: Captioner, items: Sequence[Item], features: Callable[[Item], Rows]) -> tuple[list[str], float]:
    captions = []
    malformed = 0
    has_full_stops = bool(captioner.lexicon.full_stop) and captioner.codec.keep_stop_words
    for start in range(0, len(items), BATCH_SIZE):
        some = items[start : start + BATCH_SIZE]
        rows = list(map(features, some))
        own_words = captioner.write(rows, [item.aspects for item in some])
        answers = captioner.answer([Order(own, item.aspects, ONE) for own, item in zip(rows, some, strict=True)])
        for own, answer in zip(own_words, answers, strict=True):
            captions.append("".join(answer.captions))
            malformed += is_malformed(own, has_full_stops) or not answer.captions
    return captions, 100 * malformed / len(items)


def _measure(captions: list[str], items: list[Item], codec: Codec) -> tuple[Scores, dict[str, float]]:
    corpus = tokenized(captions, [item.descriptions for item in items], codec.language)
    scores = score(corpus)
    named, wanted = zip(*aspect_mentions(corpus, [item.aspects for item in items], codec.language), strict=True)
    if any(wanted):
        scores.add_ratio("aspect_recall", named, wanted)
    else:
        scores.not_computed["aspect_recall"] = "no reference names a listed aspect"
    if not codec.keep_stop_words:  # the paper's preparation, which its published scores rest on
        vocabulary = {word.lower() for word in codec.words}
        written = [" ".join(word for word in caption.lower().split() if word in vocabulary) for caption in captions]
        references = [[codec.decode(codec.encode(text)).lower() for text in item.descriptions] for item in items]
        scores.include("processed", score(tokenized(written, references, "none")))
    return scores, {f"distinct-{n}": distinct_ngrams(corpus, n) for n in (4, 5)}
