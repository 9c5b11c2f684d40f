"""Every model on a GPU: it computes what it does on a CPU, and CUDA graphs change nothing."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch

from poet.inference.captioner import CaptionRequest, LoadOptions
from poet.inference.loading import load_captioner
from poet.models import search
from poet.models.generation import generate_captions
from poet.models.registry import MODELS
from poet.models.search import ranked_beam_search
from poet.settings import Search
from poet.training.checkpoint import CheckpointStore
from poet.training.distributed import ProcessGroup
from poet.training.events import EpochDone
from poet.training.objectives import TrainingBatch, cross_entropy
from poet.training.optimizer import Optimizer
from poet.utils.storage import Folder
from tests.gpu import needs_gpu
from tests.toy import ROWS, Toy, fit, save_trained, untrained

pytestmark = needs_gpu

NETWORKS = [name for name, entry in MODELS.items() if entry.network]
LEARNERS = [name for name in NETWORKS if name != "nearest"]
# Two shapes in turn, each met often enough to be captured and then replayed on other items.
BATCHES = [[0, 1, 2], [3, 4], [4, 2, 0], [1, 5], [2, 6, 0], [6, 3], [0, 5, 2]]


@pytest.fixture(autouse=True)
def with_cuda_graphs(monkeypatch):
    monkeypatch.setenv("POET_CUDA_GRAPHS", "1")


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return Toy(tmp_path_factory.mktemp("toy"), ROWS)


@pytest.mark.parametrize("name", LEARNERS)
def test_logits_and_gradients_equal_the_cpus(name, toy):
    def logits_and_gradients(model):
        batch, captions = toy.examples(model).batch(range(len(ROWS)), model)
        model.loss(batch, captions, smoothing=0.1).backward()
        return model(batch, captions), {key: weight.grad for key, weight in model.named_parameters()}

    on_cpu = untrained(toy.job(name)).eval()
    on_gpu = deepcopy(on_cpu).cuda()
    torch.testing.assert_close(
        logits_and_gradients(on_gpu), logits_and_gradients(on_cpu), atol=1e-4, rtol=1e-3, check_device=False
    )


@pytest.mark.parametrize("name", NETWORKS)
def test_trained_and_saved_on_a_gpu_it_writes_the_same_on_either_device(name, toy, tmp_path):
    job = toy.job(name, epochs=60, patience=60, precision="auto")
    no_extractor = tmp_path / "no-extractor"
    no_extractor.mkdir()
    save_trained(job, fit(job, device="cuda"), tmp_path / "model", no_extractor)

    guarded = []
    for device in ("cuda", "cpu"):
        loaded = load_captioner(tmp_path / "model", LoadOptions(device=device))
        aspects = [loaded.tokenizer.encode_aspects(item.aspects) for item in toy.items]
        assert generate_captions(loaded.model, loaded.tokenizer, toy.features, aspects, Search(beams=3)) == toy.texts
        requests = [CaptionRequest(rows, item.aspects) for rows, item in zip(toy.features, toy.items, strict=True)]
        guarded.append([result.captions for result in loaded.caption_batch(requests)])
    assert guarded[0] == guarded[1]


@pytest.mark.parametrize("name", LEARNERS)
def test_it_reinforces(name, toy):
    job = replace(toy.job(name, epochs=8, rl_epochs=3, batch_size=4, precision="auto"), self_critical=True)
    rewards = [epoch["train/reward"] for epoch in fit(job, device="cuda").history if "train/reward" in epoch]
    assert len(rewards) == 3 and min(rewards) > 0


@pytest.mark.parametrize("name", LEARNERS)
def test_replayed_training_steps_equal_eager_ones(name, toy):
    def gradients_of_each_step(model, in_graphs):
        torch.manual_seed(0)
        optimizer = Optimizer(model, 0.05, 0, "float32", ProcessGroup())
        objective = replace(cross_entropy(model, list(model.parameters()), 0.1), uses_cuda_graphs=in_graphs)
        optimizer.prepare(objective)
        steps = []
        for indices in BATCHES:
            sums = optimizer.step(objective, TrainingBatch(*toy.examples(model).batch(indices, model)), 0, 10)
            steps.append([sums, *(weight.grad.clone() for weight in model.parameters())])
            _shrink(model)
        assert bool(len(optimizer.graphs)) == in_graphs
        return steps

    model = untrained(toy.job(name)).cuda()
    assert model.uses_cuda_graphs
    eager = gradients_of_each_step(deepcopy(model), in_graphs=False)
    torch.testing.assert_close(gradients_of_each_step(model, in_graphs=True), eager, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", LEARNERS)
def test_a_replayed_search_reads_the_new_batch_and_the_new_weights(name, precision, toy):
    model = untrained(toy.job(name)).cuda().eval()
    for indices in BATCHES:
        batch, _ = toy.examples(model).batch(indices, model)
        batch = batch.bucketed(model.sizes.frames)  # so that both searches round alike
        with torch.autocast("cuda", torch.bfloat16, enabled=precision == torch.bfloat16):
            replayed = ranked_beam_search(model, batch, 6, 3, 1.0)
            eager = ranked_beam_search(deepcopy(model), batch, 6, 3, 1.0)  # a new model has no graph yet
        torch.testing.assert_close(replayed, eager)
        _shrink(model)
    assert len(search._graphs[model])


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


@torch.no_grad()
def _shrink(model):
    for weight in model.parameters():
        weight *= 0.9
