"""Compares a kernel with the formula that it stands for."""

import torch


def assert_same_with_gradients(kernel, formula, inputs, tolerance, device="cpu"):
    """Assert that both return the same outputs and gradients. The formula computes in float32."""
    inputs = [x.to(device) for x in inputs]
    found = _outputs_and_gradients(kernel, inputs)
    expected = _outputs_and_gradients(formula, [x.float() for x in inputs])
    for ours, wanted in zip(found, expected, strict=True):
        assert (ours.float() - wanted).norm() <= tolerance * max(1, wanted.norm())


def _outputs_and_gradients(function, inputs):
    inputs = [x.clone().requires_grad_() for x in inputs]
    outputs = function(*inputs)
    loss = 0
    for output in outputs:
        uneven_weights = torch.linspace(-1, 2, output.numel(), device=output.device).view_as(output).sin()
        loss = loss + (output.float() * uneven_weights).sum()
    return [*outputs, *torch.autograd.grad(loss, inputs)]
