"""The shared layers. test_models.py covers them within every model."""

import pytest
import torch

from poet.models.layers import dropout


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropped = dropout(torch.ones(999, 101), 0.3)
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.01)
