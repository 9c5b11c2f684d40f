"""Caption and score one cell's validation and test rows."""

import time

from poet.captioner import Captioner
from poet.catalog.items import Item, load_items
from poet.evaluation.content import aspect_mentions, distinct_ngrams
from poet.evaluation.faults import add_faults
from poet.evaluation.metrics import Scores, ranking_metric, score, tokenized
from poet.features.store import FeatureStore
from poet.files import digest, write_json, write_json_lines
from poet.text.codec import Codec
from poet.workspace.layout import Cell, Workspace
from poet.workspace.records import Evaluation, Training


def run(workspace: Workspace, cell: Cell) -> None:
    data, outputs = workspace.data(cell.dataset), workspace.outputs(cell)
    items, store, captioner = load_items(data.items), FeatureStore(data.features), Captioner(outputs.model)
    captioner.search, language = workspace.settings.search, captioner.codec.language
    val, test = store.split(items, "val"), store.split(items, "test")

    def captions_for(rows: list[Item]) -> list[str]:
        return captioner.write([store[item.id] for item in rows], [item.aspects for item in rows])

    val_corpus = tokenized(captions_for(val), [item.descriptions for item in val], language)
    start = time.perf_counter()
    captions = captions_for(test)
    rate = len(test) / (time.perf_counter() - start)
    scores, diversity = _measure(captions, test, Codec.load(data.codec))
    add_faults(scores, captions, test, captioner.lexicon, captioner.codec)

    evaluation = Evaluation(
        identity=Training.load(outputs.training).identity,
        search=captioner.search.model_dump(),
        validation_rows=digest(language, [(item.id, item.digests, item.aspects, item.descriptions) for item in val]),
        selection_metric=ranking_metric(len(val)),
        val=score(val_corpus, with_meteor=False).values,
        test=scores.values | diversity,
        not_computed=scores.not_computed,
        captions_per_second=rate,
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
