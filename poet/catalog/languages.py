"""A data set has one language, as a model and its scores have one way to cut text into words."""

from collections import Counter
from collections.abc import Sequence

from poet.catalog.items import Dropped, Item
from poet.errors import PoetError
from poet.settings import Language
from poet.text.tokens import has_chinese, language_of

LEAST_SHARE_OF_A_MIX = 0.1  # fewer are strays, such as a title that is only a brand and a model
NAMES: dict[Language, str] = {"zh": "Chinese", "en": "English"}


def _languages(text: str) -> tuple[Language, ...]:
    """Latin words with a few Chinese characters fit both: they may be a model's name, or name a Chinese brand."""
    if language_of(text) == "zh":
        return ("zh",)
    return ("zh", "en") if has_chinese(text) else ("en",)


def _counts(items: Sequence[Item]) -> Counter[Language]:
    texts = (text for item in items for text in item.descriptions)
    return Counter(fitting[0] for fitting in map(_languages, texts) if len(fitting) == 1)


def _is_mix(counts: Counter[Language]) -> bool:
    return len(counts) > 1 and min(counts.values()) >= max(2, LEAST_SHARE_OF_A_MIX * counts.total())


def _remark(counts: Counter[Language]) -> str:
    if _is_mix(counts):
        return (
            f"{counts['zh'] / counts.total():.0%} of the descriptions are Chinese and "
            f"{counts['en'] / counts.total():.0%} English, and a model learns one language. Pick it with "
            "--language zh or --language en (datasets.NAME.language); rows in the other are then left out"
        )
    stray: Language = "en" if counts["zh"] > counts["en"] else "zh"
    return f"training will leave out the descriptions in {NAMES[stray]}: {counts[stray]:,}" if counts[stray] else ""


def language_remark(items: Sequence[Item]) -> str:
    """What a user should know if the descriptions are not all in one language."""
    return _remark(_counts(items))


def catalog_language(items: Sequence[Item]) -> Language:
    """That of nearly all descriptions. Raises PoetError for a mix."""
    if _is_mix(counts := _counts(items)):
        raise PoetError(_remark(counts))
    return "zh" if counts["zh"] > counts["en"] else "en"


def in_language(items: Sequence[Item], language: Language) -> tuple[list[Item], list[Dropped]]:
    """The items with their descriptions in that language, and the rows of those that have only others."""
    kept: list[Item] = []
    dropped: list[Dropped] = []
    for item in items:
        wanted = [i for i, text in enumerate(item.descriptions) if language in _languages(text)]
        if item.descriptions and not wanted:
            dropped += item.drop("language", f"the description is not in {NAMES[language]}")
            continue
        if len(wanted) < len(item.descriptions):
            item.descriptions = [item.descriptions[i] for i in wanted]
            item.seg_labels = [item.seg_labels[i] for i in wanted] if item.seg_labels else ()
        kept.append(item)
    return kept, dropped
