"""Caption and score one cell's validation and test rows."""

import time

from poet.catalog.items import Item, load_items
from poet.details.caption import Caption
from poet.evaluation.content import add_fault_rates, aspect_mentions, distinct_ngrams
from poet.evaluation.details import DetailCounts, add_detail_scores, count_text_details, guarded_row
from poet.evaluation.metrics import Scores, score, tokenize_corpus
from poet.evaluation.records import Cell, DatasetInfo, EvaluationRecord, TrainingRecord
from poet.features.store import FeatureStore
from poet.guard.lexicon import Lexicon
from poet.inference.captioner import LoadOptions
from poet.inference.loading import load_captioner
from poet.inference.scoring import background_rows, caption_items, clip_reader, deciding_rows, describe_items, validate
from poet.settings import Language
from poet.text.tokenizer import Tokenizer
from poet.utils.devices import describe_device
from poet.utils.files import digest, write_json, write_json_lines
from poet.workspace.layout import Workspace

FINGERPRINT_LENGTH = 8


def run(workspace: Workspace, cell: Cell) -> None:
    data = workspace.data(cell.dataset)
    outputs = workspace.outputs(cell)
    info = DatasetInfo.load(data.about)
    tokenizer = Tokenizer.load(data.tokenizer)
    store = FeatureStore(data.features)
    items = load_items(data.items)
    train, val, test = (store.split(items, split) for split in ("train", "val", "test"))

    search = workspace.settings.search
    lexicon = Lexicon.load(data.lexicon)
    captioner = load_captioner(outputs.model, LoadOptions(search=search, lexicon=lexicon, trust_code=True))
    print(f"{cell}: captioning on {describe_device(captioner.device)}")

    read_clip = clip_reader(captioner, store, data.media)

    deciding = deciding_rows(val, train, info.language)
    validation = validate(captioner, deciding, train, read_clip, info.language)
    deciding_ids = {item.id for item in deciding}
    others = [item for item in val if item.id not in deciding_ids]
    val_captions = validation.unguarded + caption_items(captioner, others, read_clip)
    val_corpus = tokenize_corpus(val_captions, [item.descriptions for item in deciding + others], info.language)
    background = [item.descriptions for item in background_rows(deciding, train)]

    start = time.perf_counter()
    captions = caption_items(captioner, test, read_clip)
    seconds = time.perf_counter() - start
    scores, diversity = _measure(captions, test, tokenizer)
    add_fault_rates(scores, captions, test, lexicon, tokenizer)

    guarded = [candidates[0] for candidates in describe_items(captioner, test, read_clip)]
    details = [
        count_text_details(caption.text, item.descriptions, captioner.stated_values)
        for caption, item in zip(guarded, test, strict=True)
    ]
    _add_guarded_scores(scores, guarded, details, test, info.language)

    evaluation = EvaluationRecord(
        identity=TrainingRecord.load(outputs.training).identity,
        search=search.model_dump(),
        validation_rows=digest(info.language, _contents(deciding), background),
        selection_metric="CIDEr",
        val=score(val_corpus, with_meteor=False).values,
        test=scores.values | diversity,
        not_computed=scores.not_computed,
        captions_per_second=len(test) / seconds,
        guarded_val=validation.scores,
        guarded_val_rows=validation.rows,
    )
    write_json_lines(outputs.captions, map(_caption_row, test, captions))
    write_json_lines(outputs.guarded, map(guarded_row, [item.id for item in test], guarded, details))
    scores.save(outputs.counts)
    label = {"data": "synthetic"} if info.synthetic else {}
    if info.drafts_note:
        label["references"] = "model-written"
        print(f"{cell}: {info.drafts_note}")
    rows = {"val": _describe_rows(val), "test": _describe_rows(test)}
    write_json(outputs.metrics, label | {"rows": rows, "val": evaluation.val, "test": evaluation.test})
    evaluation.save(outputs.evaluation)

    kind = "synthetic test items" if info.synthetic else "test items"
    print(f"{cell}: {len(test):,} {kind}", *scores.format_lines(), sep="\n  ")
    if usage := captioner.take_usage():
        print(f"{cell}: {usage}")


def _contents(items: list[Item]) -> list[tuple[object, ...]]:
    return [(item.id, item.digests, item.aspects, item.descriptions) for item in items]


def _describe_rows(items: list[Item]) -> dict[str, object]:
    """Return what makes `dvc metrics diff` show that two revisions were scored on different rows."""
    return {"count": len(items), "fingerprint": digest(_contents(items))[:FINGERPRINT_LENGTH]}


def _caption_row(item: Item, caption: str) -> dict[str, object]:
    return {"id": item.id, "caption": caption, "references": item.descriptions, "aspects": list(map(str, item.aspects))}


def _add_guarded_scores(
    scores: Scores, captions: list[Caption], details: list[DetailCounts], items: list[Item], language: Language
) -> None:
    """Add the scores of the captions that a user gets, each as guarded/NAME."""
    corpus = tokenize_corpus([caption.text for caption in captions], [item.descriptions for item in items], language)
    guarded = score(corpus, with_meteor=False)
    add_detail_scores(guarded, details, captions)
    scores.add_prefixed("guarded", guarded)
    scores.not_computed |= {f"guarded/{name}": reason for name, reason in guarded.not_computed.items()}


def _measure(captions: list[str], items: list[Item], tokenizer: Tokenizer) -> tuple[Scores, dict[str, float]]:
    """Return the scores against the references, and the captions' diversity."""
    corpus = tokenize_corpus(captions, [item.descriptions for item in items], tokenizer.language)
    scores = score(corpus)

    mentions = aspect_mentions(corpus, [item.aspects for item in items], tokenizer.language)
    named, wanted = zip(*mentions, strict=True)
    if any(wanted):
        scores.add_ratio("aspect_recall", named, wanted)
    else:
        scores.not_computed["aspect_recall"] = "no reference names a listed aspect"

    if not tokenizer.keep_stop_words:
        scores.add_prefixed("processed", _scores_as_published(captions, items, tokenizer))
    return scores, {f"distinct-{n}": distinct_ngrams(corpus, n) for n in (4, 5)}


def _scores_as_published(captions: list[str], items: list[Item], tokenizer: Tokenizer) -> Scores:
    """Score as the paper does: captions and references alike hold only the vocabulary's words."""
    vocabulary = {word.lower() for word in tokenizer.words}

    def process_caption(caption: str) -> str:
        return " ".join(word for word in caption.lower().split() if word in vocabulary)

    def process_reference(text: str) -> str:
        return tokenizer.decode(tokenizer.encode(text)).lower()

    references = [list(map(process_reference, item.descriptions)) for item in items]
    return score(tokenize_corpus(list(map(process_caption, captions)), references, "none"))
