"""Fine-tuning SmolVLM2 on a training split: every layer of its language model, and its connector."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from poet.catalog.items import Item
from poet.inference.pretrained import Prompt, VisionLanguageModel
from poet.training.loop import learning_rate
from poet.utils.devices import autocast
from poet.vision.frames import sample_frames
from poet.workspace.layout import DatasetPaths

BATCH_SIZE = 8
PEAK_LEARNING_RATE = 3e-4
MAX_GRADIENT_NORM = 1
LENGTH_JITTER = 8  # in tokens; it makes each epoch's batches differ
IGNORE_INDEX = -100
PROGRESS_SECONDS = 30


class Example(NamedTuple):
    """One training item, or a padded batch of them."""

    patches: Tensor  # from the frozen vision tower
    input_ids: Tensor
    targets: Tensor


def make_prompt(item: Item, data: DatasetPaths) -> Prompt:
    """Return one frame and the aspects. Tuning makes an instruction needless, and the rival is faster without one."""
    return Prompt(sample_frames(data.media(item.media), 1), "|".join(map(str, item.aspects)))


def fine_tune(rival: VisionLanguageModel, items: Sequence[Item], data: DatasetPaths, epochs: int) -> None:
    """Train the rival in place to write each item's first description."""
    network = rival.network
    body = network.model
    network.requires_grad_(False)
    body.vision_model.bfloat16()
    body.text_model.set_attn_implementation("eager")  # whose backward pass is the faster on a CPU
    examples = [_make_example(rival, item, data) for item in tqdm(items, "looking", mininterval=PROGRESS_SECONDS)]

    body.connector.requires_grad_()
    body.text_model.layers.requires_grad_()
    parameters = [*body.connector.parameters(), *body.text_model.layers.parameters()]
    optimizer = torch.optim.AdamW(parameters, fused=True)

    torch.manual_seed(0)
    batches = []
    for _ in range(epochs):
        batches += _shuffled_batches(examples)

    progress = tqdm(batches, "tuning", mininterval=PROGRESS_SECONDS)
    for step, batch in enumerate(progress):
        patches, input_ids, targets = _collate(batch, network.device)
        is_scored = targets != IGNORE_INDEX
        with autocast(network.device):
            hidden = body(input_ids, image_hidden_states=body.connector(patches), use_cache=False).last_hidden_state
            loss = F.cross_entropy(network.lm_head(hidden[is_scored]), targets[is_scored])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM)
        optimizer.param_groups[0]["lr"] = learning_rate(PEAK_LEARNING_RATE, step, len(batches))
        optimizer.step()
        optimizer.zero_grad()
        progress.set_postfix(loss=loss.item(), refresh=False)


@torch.no_grad()
def _make_example(rival: VisionLanguageModel, item: Item, data: DatasetPaths) -> Example:
    inputs = rival.inputs([make_prompt(item, data)])
    patches = rival.network.model.vision_model(inputs.pixel_values[0].bfloat16()).last_hidden_state[0]
    prompt = inputs.input_ids[0].tolist()
    reply = rival.processor.tokenizer.encode(f" {item.descriptions[0]}<end_of_utterance>", add_special_tokens=False)
    input_ids = prompt + reply[:-1]
    targets = [IGNORE_INDEX] * (len(prompt) - 1) + reply
    return Example(patches.cpu(), torch.tensor(input_ids), torch.tensor(targets))


def _shuffled_batches(examples: list[Example]) -> list[list[Example]]:
    """Return one epoch's batches. Each holds examples of like length, so that little goes to padding."""
    by_length = sorted(examples, key=lambda example: len(example.input_ids) + LENGTH_JITTER * torch.rand(()).item())
    starts = BATCH_SIZE * torch.randperm(math.ceil(len(examples) / BATCH_SIZE))
    return [by_length[start : start + BATCH_SIZE] for start in starts.tolist()]


def _collate(batch: list[Example], device: torch.device) -> Example:
    def pad(tensors: list[Tensor], value: int = 0) -> Tensor:
        return pad_sequence(tensors, batch_first=True, padding_value=value).to(device)

    return Example(
        patches=pad([example.patches for example in batch]),
        input_ids=pad([example.input_ids for example in batch]),
        targets=pad([example.targets for example in batch], IGNORE_INDEX),
    )
