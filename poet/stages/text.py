"""Build the vocabularies and the guard's lexicon from the training split, and say how much of each split they cover."""

from typing import Any

from poet.catalog.items import SPLITS, Item, load_items
from poet.evaluation.records import DatasetInfo
from poet.guard.lexicon import Lexicon
from poet.settings import Language
from poet.text.segmentation import labelled_pieces
from poet.text.special import UNKNOWN
from poet.text.tokenizer import Tokenizer, caption_tokens
from poet.utils.files import write_json
from poet.workspace.layout import Workspace

LEXICON_ITEMS = 20_000


def run(workspace: Workspace, dataset: str) -> None:
    data = workspace.data(dataset)
    language = DatasetInfo.load(data.about).language
    items = load_items(data.items)
    train = [item for item in items if item.split == "train"]

    descriptions = [text for item in train for text in item.descriptions]
    tokenizer = Tokenizer.fit(descriptions, [item.aspects for item in train], language, workspace.settings.text)
    tokenizer.save(data.tokenizer)
    Lexicon.fit([(item.aspects, item.descriptions) for item in train[:LEXICON_ITEMS]]).save(data.lexicon)

    statistics = _statistics(items, tokenizer)
    write_json(data.text_stats, statistics)
    coverage = statistics["coverage"]
    print(
        f"{dataset}: {len(tokenizer.words):,} words cover {coverage['train']:.1%} of training tokens and "
        f"{coverage['val']:.1%} of validation tokens; {len(tokenizer.aspects) - 1:,} aspects; "
        f"captions of up to {tokenizer.max_words} tokens"
    )
    _report_segment_labels(dataset, train, language)


def _statistics(items: list[Item], tokenizer: Tokenizer) -> dict[str, Any]:
    """Return the contents of stats.json. A split's coverage is the share of its tokens that the vocabulary holds."""
    vocabulary = {word.lower() for word in tokenizer.words if word != UNKNOWN}
    distinct_tokens = set()
    coverage = {}
    for split in SPLITS:
        tokens = _lowercase_tokens([item for item in items if item.split == split], tokenizer)
        coverage[split] = sum(token in vocabulary for token in tokens) / max(1, len(tokens))
        distinct_tokens.update(tokens)
    sentences = sum(len(item.descriptions) for item in items)
    return {"sentences": sentences, "distinct_tokens": len(distinct_tokens), "coverage": coverage}


def _lowercase_tokens(items: list[Item], tokenizer: Tokenizer) -> list[str]:
    tokens: list[str] = []
    for item in items:
        for text in item.descriptions:
            tokens += map(str.lower, caption_tokens(text, tokenizer.language, tokenizer.keep_stop_words))
    return tokens


def _report_segment_labels(dataset: str, train: list[Item], language: Language) -> None:
    labelled = [
        (text, labels)
        for item in train
        for text, labels in zip(item.descriptions, item.seg_labels, strict=False)
        if labels
    ]
    unfit = sum(not labelled_pieces(text, language, labels) for text, labels in labelled)
    if unfit:
        print(f"{dataset}: {unfit:,} of {len(labelled):,} seg_labels do not match their words, and are derived instead")
