"""The fused cross-entropy against torch's own."""

import pytest
import torch
from torch.nn import functional as F

from poet.models.kernels.word_loss import LOGITS_AT_ONCE, word_loss
from poet.text.special import PAD


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_the_word_loss_and_its_gradient_equal_torchs(smoothing, monkeypatch):
    monkeypatch.setitem(LOGITS_AT_ONCE, "cpu", 40)
    logits = torch.randn(3, 5, 9, requires_grad=True)
    targets = torch.randint(9, (3, 5)).tril()
    found = word_loss(logits, targets, smoothing, 9)
    expected = F.cross_entropy(logits.mT, targets, ignore_index=PAD, reduction="sum", label_smoothing=smoothing)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(torch.autograd.grad(3 * found, logits), torch.autograd.grad(3 * expected, logits))
