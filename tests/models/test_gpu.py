"""What `python -m benchmarks.gpu` leaves unchecked on a GPU."""

import pytest
import torch

from benchmarks.gpu_checks import check_gradients
from poet.models import search
from poet.models.generation import generate_captions
from poet.models.kernels.linear import fixed_weights
from poet.models.registry import MODELS
from poet.settings import Search
from poet.training.checkpoint import CheckpointStore
from poet.training.distributed import ProcessGroup
from poet.training.events import EpochDone
from poet.training.objectives import TrainingBatch, cross_entropy
from poet.training.optimizer import Optimizer
from poet.utils.storage import Folder
from tests.gpu import needs_gpu
from tests.toy import ROWS, Toy, fit, untrained

pytestmark = needs_gpu

NETWORKS = [name for name, entry in MODELS.items() if entry.network]
# Two shapes in turn, each met often enough to be captured and then replayed on other items.
BATCHES = [[0, 1, 2], [3, 4], [4, 2, 0], [1, 5], [2, 6, 0], [6, 3], [0, 5, 2]]


@pytest.fixture(autouse=True)
def with_cuda_graphs(monkeypatch):
    monkeypatch.setenv("POET_CUDA_GRAPHS", "1")


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return Toy(tmp_path_factory.mktemp("toy"), ROWS)


def test_logits_and_gradients_equal_the_cpus():
    """tests/models/kernels runs this again without a C compiler."""
    check_gradients("poet")


@pytest.mark.parametrize("name", NETWORKS)
def test_it_overfits_a_tiny_set(name, toy):
    job = toy.job(name, epochs=60, patience=60, precision="auto")
    model = untrained(job)
    model.load_state_dict(fit(job, device="cuda").best_weights)
    assert generate_captions(model.cuda(), toy.tokenizer, toy.features, toy.aspects, Search(beams=3)) == toy.texts


@pytest.mark.parametrize("name", [name for name in NETWORKS if name != "nearest"])
def test_search_never_waits_for_the_gpu(name, toy):
    model = untrained(toy.job(name)).cuda().eval()
    batch, captions = toy.examples(model).batch(range(len(ROWS)), model)
    if model.examples_kept:
        model.memorise([(batch, captions)])
    with fixed_weights():
        search._search(model, batch, max_words=5, beams=3, length_penalty=1)  # which loads the kernels
        torch.cuda.set_sync_debug_mode("error")
        try:
            search._search(model, batch, max_words=5, beams=3, length_penalty=1)
        finally:
            torch.cuda.set_sync_debug_mode("default")


def test_a_resumed_run_draws_what_an_undisturbed_one_does(toy, tmp_path):
    job = toy.job(dropout=0.3, feature_dropout=0.2, epochs=5, batch_size=3)
    checkpoints = CheckpointStore(Folder(tmp_path))

    def interrupt(event):
        if isinstance(event, EpochDone) and event.epoch == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(job, checkpoints, interrupt, "cuda")
    resumed = fit(job, checkpoints, device="cuda")
    torch.testing.assert_close(resumed.best_weights, fit(job, device="cuda").best_weights)


def test_a_users_subclass_may_read_values_in_python(toy):
    built_in = untrained(toy.job("poet"))
    losses = []

    class Watched(type(built_in)):
        def loss(self, *arguments):
            loss = super().loss(*arguments)
            losses.append(loss.item())
            return loss

    model = Watched(built_in.sizes).cuda()
    optimizer = Optimizer(model, 0.05, 0, "auto", ProcessGroup())
    objective = cross_entropy(model, list(model.parameters()), 0.1)
    for indices in BATCHES:
        optimizer.step(objective, TrainingBatch(*toy.examples(model).batch(indices, model)), 0.01, 10)
    assert len(losses) == len(BATCHES)
