"""The oneDNN linear layers against torch's own."""

import pytest
import torch
from torch.nn import functional as F

from poet.models.kernels.linear import Linear, StepLinear, fixed_weights
from tests.models.kernels.comparison import assert_same_with_gradients

USES_ONEDNN = torch.backends.cpu.get_cpu_capability().startswith("AVX")


def test_linear_layers_equal_torchs_in_training():
    layer = Linear(200, 170)
    x = torch.randn(9, 200, 30).mT.requires_grad_()

    def with_gradients(y):
        return y, torch.autograd.grad(y.sin().sum(), [x, *layer.parameters()])

    expected = F.linear(x, layer.weight, layer.bias)
    torch.testing.assert_close(with_gradients(layer(x)), with_gradients(expected), atol=1e-4, rtol=1e-4)


def test_linear_layers_equal_torchs_in_search():
    layer = Linear(200, 170)
    x = torch.randn(9, 200, 30).mT
    for _ in range(2):  # a search must not find the weights of the one before
        with fixed_weights():
            torch.testing.assert_close(layer(x), F.linear(x, layer.weight, layer.bias))
        layer.reset_parameters()


def test_an_output_can_be_changed_in_place():
    layer = Linear(200, 170)
    x = torch.randn(9, 30, 200)
    found = torch.autograd.grad(layer(x).sigmoid_().sum(), layer.bias)
    expected = torch.autograd.grad(F.linear(x, layer.weight, layer.bias).sigmoid().sum(), layer.bias)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(not USES_ONEDNN, reason="only x86 CPUs use oneDNN")
def test_torch_still_has_the_private_onednn_operators():
    layer = Linear(200, 170)
    x = torch.randn(9, 200)
    with torch.profiler.profile() as profile, fixed_weights():
        found = layer(x)
    operators = {event.name for event in profile.events()}
    assert {"mkldnn::_reorder_linear_weight", "mkldnn::_linear_pointwise"} <= operators
    torch.testing.assert_close(found, F.linear(x, layer.weight, layer.bias))


def test_a_deferred_weight_gradient_covers_every_step():
    def unrolled(linear, h):
        for _ in range(4):
            h = linear(h).tanh()
        return [h]

    inputs = [torch.randn(5, 5), torch.randn(3, 2, 5)]
    assert_same_with_gradients(
        lambda w, h: unrolled(StepLinear(w), h), lambda w, h: unrolled(lambda x: x @ w.T, h), inputs, 1e-5
    )
