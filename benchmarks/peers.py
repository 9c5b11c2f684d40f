"""Two baselines against ImageCaptioning.pytorch, run from the user's own checkout of it, in its float32."""

import sys
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch.nn import functional as F

from benchmarks.model import BEAMS, DROPOUT, LR, our_steps, random_sample
from benchmarks.oracle import as_batch
from benchmarks.timing import Options, Row, Unavailable, compare_rates
from poet.models.baselines.lstm import Seq2Seq
from poet.models.baselines.transformer import UnifiedTransformer
from poet.models.interface import CaptionModel, Sizes
from poet.models.search import beam_search
from poet.text.special import EOS
from poet.training.objectives import TrainingBatch
from poet.utils.devices import autocast, select_device

WIDTH = 512
WORDS = 5000
STEPS = 31
FEATURES = 128
PEER_VECTORS = 42  # as many as our 30 frames and 12 aspects
SIZES = Sizes(
    frames=30,
    frame_dim=FEATURES,
    parts=8,
    part_dim=64,
    words=WORDS,
    aspects=5000,
    aspect_keys=1,
    width=WIDTH,
    dropout=DROPOUT,
)


def _peer_class(options: Options, module: str, name: str) -> Any:
    if not options.peer or not (options.peer / "captioning/models").is_dir():
        raise Unavailable("name a checkout of ruotianluo/ImageCaptioning.pytorch with --peer")
    sys.path.insert(0, str(options.peer))
    package = sys.modules.setdefault("captioning.models", ModuleType("captioning.models"))
    package.__path__ = [str(options.peer / "captioning/models")]  # its __init__ imports every other model's libraries
    return getattr(import_module(f"captioning.models.{module}"), name)


def _build_peer(peer_class: Any, **own_settings: int) -> Any:
    settings = SimpleNamespace(
        input_encoding_size=WIDTH,
        rnn_size=WIDTH,
        att_hid_size=WIDTH,
        fc_feat_size=FEATURES,
        att_feat_size=FEATURES,
        vocab_size=WORDS - 1,
        vocab={str(index): f"w{index}" for index in range(1, WORDS)},
        max_length=STEPS,
        drop_prob_lm=DROPOUT,
        **own_settings,
    )
    return peer_class(settings).to(select_device())


def _races(name: str, ours: CaptionModel, theirs: Any, options: Options) -> Iterator[Row]:
    """Yield the comparisons of training and of search. Both searches run every step."""
    size = options.batch_size
    device = select_device()
    *inputs, captions = random_sample(size)
    batch = as_batch(*inputs)
    vectors = torch.randn(size, PEER_VECTORS, FEATURES, device=device)
    ours = ours.to(device)
    adam = torch.optim.Adam(theirs.parameters(), lr=LR)

    def their_step() -> None:
        log_probabilities = theirs(vectors.mean(1), vectors, captions[:, :-1], None)
        loss = F.nll_loss(log_probabilities.flatten(0, 1), captions[:, 1:].flatten())
        adam.zero_grad()
        loss.backward()
        adam.step()

    def our_search() -> None:
        with autocast(device, options.precision):
            if (beam_search(ours, batch, STEPS - 1, BEAMS)[:, :-1] == EOS).any():
                raise RuntimeError("the search ended early, so its time does not compare")

    @torch.no_grad()
    def their_search() -> None:
        theirs(vectors.mean(1), vectors, None, opt={"beam_size": BEAMS, "sample_n": 1}, mode="sample")

    ours.eval()
    theirs.eval()
    beam = compare_rates(f"{name}-beam", our_search, their_search, size)
    theirs.train()
    yield compare_rates(
        f"{name}-train", our_steps(ours, [TrainingBatch(batch, captions)], options.precision), their_step, size
    )
    yield beam


def peers(options: Options) -> Iterator[Row]:
    torch.manual_seed(0)
    attention = _build_peer(_peer_class(options, "AttModel", "Att2in2Model"), num_layers=1)
    yield from _races("aa-salstm", Seq2Seq(SIZES, attention=True), attention, options)
    transformer = _build_peer(
        _peer_class(options, "TransformerModel", "TransformerModel"), num_layers=2, d_ff=4 * WIDTH
    )
    yield from _races("unified-transformer", UnifiedTransformer(SIZES), transformer, options)
