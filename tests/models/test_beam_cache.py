"""The cache that stays in place, against transformers' own."""

import random

import pytest
import torch
from transformers import DynamicCache, Qwen3Config

from poet.models.beam_cache import BeamCache

PROMPTS = 3
MAX_ROWS = 7
PROMPT_LENGTH = 4
MAX_LENGTH = 30


@pytest.mark.parametrize("kind", ["full_attention", "sliding_attention"])
def test_each_hypothesis_keeps_its_own_history_as_beams_branch_and_end(kind):
    layers = [kind, "full_attention"]
    config = Qwen3Config(num_hidden_layers=2, layer_types=layers, use_sliding_window=True, sliding_window=6)
    cache = BeamCache(config, PROMPTS, MAX_ROWS, MAX_LENGTH)
    plain = DynamicCache(config=config)
    rng = random.Random(0)
    states = torch.randn(PROMPTS, 2, PROMPT_LENGTH, 4)
    for length in range(PROMPT_LENGTH, MAX_LENGTH):
        for layer in range(len(layers)):
            torch.testing.assert_close(cache.update(states, -states, layer), plain.update(states, -states, layer))
        parents = rng.choices(range(len(states)), k=rng.randint(2, MAX_ROWS))
        rows = cache.branch(parents, length)
        plain.reorder_cache(torch.tensor([parents[rows.index(row)] for row in range(len(rows))]))
        states = torch.randn(len(rows), 2, 1, 4)


def test_a_hypothesis_stays_in_its_parents_row():
    cache = BeamCache(Qwen3Config(num_hidden_layers=1), PROMPTS, MAX_ROWS, MAX_LENGTH)
    assert cache.branch([2, 0, 0], PROMPT_LENGTH) == [2, 0, 1]
