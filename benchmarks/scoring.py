"""The scores and the reward against pycocoevalcap, on random text whose words follow Zipf's law."""

import io
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from torch import Tensor

from benchmarks.model import LR
from benchmarks.plain_cider import PlainCider
from benchmarks.timing import Options, Row, compare_rates, seconds_per_call
from poet.catalog.items import Item
from poet.evaluation.metrics import Corpus, score
from poet.evaluation.statistics import BootstrapMean, bootstrap_scores
from poet.features.store import FeatureLayout, FeatureStore, write_store
from poet.models.interface import Sizes
from poet.models.poet import Poet
from poet.settings import Model, Text, Train
from poet.text.special import PAD
from poet.text.tokenizer import Tokenizer
from poet.training.data import BatchLoader, CaptionDataset
from poet.training.distributed import ProcessGroup
from poet.training.objectives import TrainingBatch, self_critical
from poet.training.optimizer import Optimizer

ZIPF_EXPONENT = 1.3
MIN_WORDS = 20
MAX_WORDS = 40
CORPUS_SIZES = (12_950, 500)

# The reward is timed beside Poet on photos.
REWARD_ITEMS = 3000
REWARD_VOCABULARY = 700
LAYOUT = FeatureLayout(frame_dim=384, parts=8, part_dim=384)
MODEL = Model(width=128)
TIMED_STEPS = 5


def random_texts(count: int, seed: int, words: int = 5000) -> list[str]:
    rng = np.random.default_rng(seed)
    lengths = rng.integers(MIN_WORDS, MAX_WORDS + 1, count)
    return [" ".join(f"w{rank % words}" for rank in rng.zipf(ZIPF_EXPONENT, length)) for length in lengths]


def metrics(_: Options) -> Iterator[Row]:
    """Time BLEU, ROUGE-L and CIDEr. Ours also computes 95% intervals, and the baseline the scores alone."""
    for pairs in CORPUS_SIZES:
        yield _race_metrics(pairs)


def _race_metrics(pairs: int) -> Row:
    def texts_by_item(seed: int) -> dict[int, list[str]]:
        return {index: [text] for index, text in enumerate(random_texts(pairs, seed))}

    corpus = Corpus(texts_by_item(seed=0), texts_by_item(seed=1))
    found: dict[str, list[float]] = {}

    def ours() -> None:
        scores = score(corpus, with_meteor=False)
        (draws,) = bootstrap_scores([scores.weighted], len(corpus.captions))
        means = [BootstrapMean.mean([value], [draws[name]]) for name, value in scores.values.items()]
        found["ours"] = [mean.estimate().value for mean in means]

    def theirs() -> None:
        with redirect_stdout(io.StringIO()):
            bleus, _ = Bleu().compute_score(*corpus)
            rouge, _ = Rouge().compute_score(*corpus)
            cider, _ = Cider().compute_score(*corpus)
        found["theirs"] = [*bleus, rouge, cider]

    result = compare_rates(f"metrics-{pairs}", ours, theirs, pairs, "pairs/s")
    differences = np.array(found["ours"]) - 100 * np.array(found["theirs"])
    return result | {"largest_difference": float(abs(differences).max())}


def reward(options: Options) -> Iterator[Row]:
    """Time the reward of every prefix of one batch's samples, and its share of a self-critical step."""
    size = options.batch_size
    settings = Train.model_validate({"precision": options.precision})
    texts = random_texts(REWARD_ITEMS, seed=0, words=REWARD_VOCABULARY)
    loader = _loader(texts)
    batch = loader.load(range(size))

    # Other items' captions stand in for samples.
    others = loader.load(range(size, size * (1 + settings.rl_samples)))
    words = others.captions[:, 1:].view(size, settings.rl_samples, -1)
    references = [[f"{text} <EOS>"] for text in texts]
    plain = PlainCider(references)
    samples = []
    for item, item_samples in enumerate(words.tolist()):
        for ids in item_samples:
            samples.append((item, [loader.dataset.tokenizer.words[word] for word in ids if word != PAD]))

    def theirs() -> None:
        for item, sample in samples:
            for length in range(1, len(sample) + 1):
                plain(" ".join(sample[:length]), references[item])

    result = compare_rates("reward", lambda: batch.rewards(words), theirs, int((words != PAD).sum()), "prefixes/s")
    yield result | {"share_of_a_step": _reward_share_of_a_step(loader, batch, settings)}


def _loader(texts: list[str]) -> BatchLoader:
    """Return a loader of one photo with random features for each text, for an untrained Poet."""
    items = [Item(str(index), [], [], [text]) for index, text in enumerate(texts)]
    tokenizer = Tokenizer.fit(texts, [], "en", Text(min_count=1))
    rng = np.random.default_rng(0)
    shape = (1, LAYOUT.frame_dim + LAYOUT.parts * LAYOUT.part_dim)
    with TemporaryDirectory() as folder:
        write_store(Path(folder), LAYOUT, [item.id for item in items], lambda _: rng.normal(size=shape).astype(np.half))
        store = FeatureStore(Path(folder))
    sizes = Sizes(
        frames=1,
        **asdict(LAYOUT),
        words=len(tokenizer.words),
        aspects=len(tokenizer.aspects),
        aspect_keys=len(tokenizer.aspect_keys),
        width=MODEL.width,
        dropout=MODEL.dropout,
    )
    return BatchLoader(CaptionDataset(items, store, tokenizer, copies=False), Poet(sizes))


def _reward_share_of_a_step(loader: BatchLoader, batch: TrainingBatch, settings: Train) -> float:
    reward_seconds = []

    def timed_rewards(words: Tensor) -> Tensor:
        start = time.perf_counter()
        rewards = batch.rewards(words)
        reward_seconds.append(time.perf_counter() - start)
        return rewards

    model = loader.model
    objective = self_critical(model, list(model.parameters()), settings)
    optimizer = Optimizer(model, weight_decay=0, feature_dropout=0, precision=settings.precision, group=ProcessGroup())
    optimizer.prepare(objective)

    def step() -> None:
        optimizer.step(objective, batch._replace(rewards=timed_rewards), LR, loss_divisor=1)

    step()  # the first is not counted
    reward_seconds.clear()
    step_seconds = [seconds_per_call(step) for _ in range(TIMED_STEPS)]
    return sum(reward_seconds) / sum(step_seconds)
