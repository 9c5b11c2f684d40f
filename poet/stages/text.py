"""Build the vocabularies and the guard's lexicon from the training split, and say how much of each split they cover."""

from poet.catalog.items import SPLITS, load_items
from poet.evaluation.records import DatasetInfo
from poet.guard.lexicon import Lexicon
from poet.text.segmentation import labelled_pieces
from poet.text.special import UNKNOWN
from poet.text.tokenizer import Tokenizer, caption_tokens
from poet.utils.files import write_json
from poet.workspace.layout import Workspace

LEXICON_ITEMS = 20_000


def run(workspace: Workspace, dataset: str) -> None:
    data = workspace.data(dataset)
    items, language = load_items(data.items), DatasetInfo.load(data.about).language
    train = [item for item in items if item.split == "train"]
    descriptions = [text for item in train for text in item.descriptions]
    tokenizer = Tokenizer.fit(descriptions, [item.aspects for item in train], language, workspace.settings.text)
    tokenizer.save(data.tokenizer)
    Lexicon.fit([(item.aspects, item.descriptions) for item in train[:LEXICON_ITEMS]]).save(data.lexicon)

    known, seen, coverage = {word.lower() for word in tokenizer.words if word != UNKNOWN}, set(), {}
    for split in SPLITS:
        texts = (text for item in items if item.split == split for text in item.descriptions)
        tokens = [
            token.lower() for text in texts for token in caption_tokens(text, language, tokenizer.keep_stop_words)
        ]
        coverage[split] = sum(token in known for token in tokens) / max(1, len(tokens))
        seen.update(tokens)
    sentences = sum(len(item.descriptions) for item in items)
    write_json(data.text_stats, {"sentences": sentences, "distinct_tokens": len(seen), "coverage": coverage})
    print(
        f"{dataset}: {len(tokenizer.words):,} words cover {coverage['train']:.1%} of training tokens and "
        f"{coverage['val']:.1%} of validation tokens; {len(tokenizer.aspects) - 1:,} aspects; "
        f"captions of up to {tokenizer.max_words} tokens"
    )
    labelled = [pair for item in train for pair in zip(item.descriptions, item.seg_labels, strict=False) if pair[1]]
    if unfit := sum(not labelled_pieces(text, language, labels) for text, labels in labelled):
        print(f"{dataset}: {unfit:,} of {len(labelled):,} seg_labels do not match their words, and are derived instead")
