"""One training step."""

import pytest
import torch

from poet.training.data import BatchLoader
from poet.training.distributed import ProcessGroup
from poet.training.objectives import cross_entropy
from poet.training.optimizer import MAX_GRADIENT_NORM, Optimizer
from tests.toy import ROWS, Toy, untrained


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return Toy(tmp_path_factory.mktemp("toy"), ROWS)


def gradients_in_one_step(toy, loss_divisor):
    """Return the gradients that AdamW saw, and the loss's own.

    AdamW's update hardly depends on a gradient's size, so the former are read from its first moments.
    """
    torch.manual_seed(0)
    model = untrained(toy.job())
    objective = cross_entropy(model, list(model.parameters()), smoothing=0)
    optimizer = Optimizer(model, weight_decay=0, feature_dropout=0, precision="float32", group=ProcessGroup())
    optimizer.prepare(objective)
    batch = BatchLoader(toy.examples(model), model).load(range(len(ROWS)))
    unclipped = torch.autograd.grad(model.loss(batch.inputs, batch.captions) / loss_divisor, objective.parameters)

    optimizer.step(objective, batch, lr=0.01, loss_divisor=loss_divisor)

    beta, _ = optimizer.adamw.defaults["betas"]
    seen = [optimizer.adamw.state[parameter]["exp_avg"] / (1 - beta) for parameter in objective.parameters]
    return seen, unclipped


def test_a_large_gradient_is_clipped_and_keeps_its_direction(toy):
    """This also fails if torch's fused AdamW stops reading its private `grad_scale`."""
    seen, unclipped = gradients_in_one_step(toy, loss_divisor=0.01)
    norm = torch.nn.utils.get_total_norm(unclipped)
    assert norm > 100 * MAX_GRADIENT_NORM
    torch.testing.assert_close(seen, [gradient * MAX_GRADIENT_NORM / norm for gradient in unclipped])


def test_a_small_gradient_is_left_alone(toy):
    seen, unclipped = gradients_in_one_step(toy, loss_divisor=1000)
    assert 0.001 < torch.nn.utils.get_total_norm(unclipped) < MAX_GRADIENT_NORM / 2
    torch.testing.assert_close(seen, unclipped)
