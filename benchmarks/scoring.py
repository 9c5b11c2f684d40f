"""The scores and the reward against pycocoevalcap, on random text whose words follow Zipf's law."""

import io
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from torch import Tensor

from benchmarks.model import LR
from benchmarks.plain_cider import PlainCider
from benchmarks.timing import Options, Row, race, seconds_per_call
from poet.catalog.items import Item
from poet.evaluation.metrics import Corpus, score
from poet.evaluation.statistics import BootstrapMean, resampled
from poet.features.store import FeatureLayout, FeatureStore, write_store
from poet.models.poet import Poet
from poet.settings import Model, Text, Train
from poet.text.tokenizer import Tokenizer
from poet.training.data import BatchLoader, CaptionDataset
from poet.training.distributed import ProcessGroup
from poet.training.job import sizes_for
from poet.training.loop import Updater
from poet.training.objectives import self_critical


def random_texts(count: int, seed: int, words: int = 5000) -> list[str]:
    rng = np.random.default_rng(seed)
    return [" ".join(f"w{word % words}" for word in rng.zipf(1.3, length)) for length in rng.integers(20, 41, count)]


def metrics(_: Options) -> Iterator[Row]:
    """Ours also gives 95% intervals; the baseline gives the scores alone."""
    for pairs in (12_950, 500):
        corpus = Corpus(*({i: [text] for i, text in enumerate(random_texts(pairs, seed))} for seed in (0, 1)))
        found: dict[str, list[float]] = {}

        def ours(corpus: Corpus = corpus, found: dict[str, list[float]] = found) -> None:
            scores = score(corpus, with_meteor=False)
            (draws,) = resampled([scores.weighted], len(corpus.captions))
            found["ours"] = [
                BootstrapMean.mean([v], [draws[name]]).estimate().value for name, v in scores.values.items()
            ]

        def theirs(corpus: Corpus = corpus, found: dict[str, list[float]] = found) -> None:
            with redirect_stdout(io.StringIO()):
                found["theirs"] = [
                    *Bleu().compute_score(*corpus)[0],
                    *(s().compute_score(*corpus)[0] for s in (Rouge, Cider)),
                ]

        result = race(f"metrics-{pairs}", ours, theirs, pairs, "pairs/s")
        yield result | {
            "largest_difference": float(abs(np.array(found["ours"]) - 100 * np.array(found["theirs"])).max())
        }


def reward(options: Options) -> Iterator[Row]:
    """Every prefix of one batch's samples, and their share of a self-critical step of Poet on photos at width 128."""
    texts, settings, size = random_texts(3000, 0, words=700), Train(precision=options.precision), options.batch_size  # type: ignore[arg-type]
    items, rng = [Item(str(i), [], [], [text]) for i, text in enumerate(texts)], np.random.default_rng(0)
    tokenizer = Tokenizer.fit(texts, [], "en", Text(min_count=1))
    with TemporaryDirectory() as folder:
        write_store(
            Path(folder),
            FeatureLayout(384, 8, 384),
            [item.id for item in items],
            lambda _: rng.normal(size=(1, 9 * 384)).astype(np.float16),
        )
        store = FeatureStore(Path(folder))
    model = Poet(sizes_for(items, store, tokenizer, Model(width=128)))
    lessons = BatchLoader(CaptionDataset(items, store, tokenizer, copies=False), model)
    lesson, plain = lessons.of(range(size)), PlainCider([[f"{text} <EOS>"] for text in texts])
    words = (
        lessons.of(range(size, size * (1 + settings.rl_samples))).captions[:, 1:].view(size, settings.rl_samples, -1)
    )
    spelled = [[[tokenizer.words[word] for word in sample if word] for sample in samples] for samples in words.tolist()]

    def theirs() -> list[float]:
        prefixes = ((i, sample[: end + 1]) for i in range(size) for sample in spelled[i] for end in range(len(sample)))
        return [plain(" ".join(prefix), [f"{texts[i]} <EOS>"]) for i, prefix in prefixes]

    result = race("reward", lambda: lesson.gains(words), theirs, int((words > 0).sum()), "prefixes/s")
    spent = []

    def timed(drawn: Tensor) -> Tensor:
        start, gains = time.perf_counter(), lesson.gains(drawn)
        spent.append(time.perf_counter() - start)
        return gains

    updater, phase = Updater(model, 0, 0, options.precision, ProcessGroup()), self_critical(model, settings)
    updater.begin(phase)
    steps = [seconds_per_call(lambda: updater.step(phase, lesson._replace(gains=timed), LR, 1)) for _ in range(6)]
    yield result | {"share_of_a_step": sum(spent[1:]) / sum(steps[1:])}
