"""Fine-tuning SmolVLM2 on a training split: every layer of its language model, and its connector."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from poet.catalog.items import Item
from poet.inference.pretrained import Request, VisionLanguageModel
from poet.training.loop import learning_rate
from poet.utils.devices import autocast
from poet.vision.frames import sample_frames
from poet.workspace.layout import DatasetPaths

BATCH_SIZE, LR = 8, 3e-4
UNSCORED = -100


class Example(NamedTuple):
    patches: Tensor  # from the frozen vision tower
    words: Tensor
    targets: Tensor


def request(item: Item, data: DatasetPaths) -> Request:
    """One frame, and no instruction: tuning makes one needless, and the rival is faster without."""
    return Request(sample_frames(data.media(item.media), 1), "|".join(map(str, item.aspects)))


@torch.no_grad()
def example(rival: VisionLanguageModel, item: Item, data: DatasetPaths) -> Example:
    inputs = rival.inputs([request(item, data)])
    patches = rival.network.model.vision_model(inputs.pixel_values[0].bfloat16()).last_hidden_state[0]
    answer = rival.processor.tokenizer.encode(f" {item.descriptions[0]}<end_of_utterance>", add_special_tokens=False)
    prompt = inputs.input_ids[0].tolist()
    return Example(
        patches.cpu(), torch.tensor(prompt + answer[:-1]), torch.tensor([UNSCORED] * len(prompt[1:]) + answer)
    )


def fine_tune(rival: VisionLanguageModel, items: Sequence[Item], data: DatasetPaths, epochs: int) -> None:
    network, body = rival.network, rival.network.model
    network.requires_grad_(False)
    body.vision_model.bfloat16()
    body.text_model.set_attn_implementation("eager")  # whose backward pass is the faster on a CPU
    examples = [example(rival, item, data) for item in tqdm(items, "looking", mininterval=30)]
    trained = [*body.connector.requires_grad_().parameters(), *body.text_model.layers.requires_grad_().parameters()]
    optimizer = torch.optim.AdamW(trained, fused=True)
    torch.manual_seed(0)
    batches = []
    for _ in range(epochs):  # of like length, so that little goes to padding
        order = sorted(examples, key=lambda own: len(own.words) + 8 * torch.rand(()).item())
        batches += [order[i * BATCH_SIZE :][:BATCH_SIZE] for i in torch.randperm(-(-len(order) // BATCH_SIZE))]
    for step, batch in enumerate(bar := tqdm(batches, "tuning", mininterval=30)):
        patches, words, targets = (
            pad_sequence(list(column), True, padding).to(network.device)
            for column, padding in zip(zip(*batch, strict=True), (0, 0, UNSCORED), strict=True)
        )
        with autocast(network.device):
            hidden = body(words, image_hidden_states=body.connector(patches), use_cache=False).last_hidden_state
            loss = F.cross_entropy(network.lm_head(hidden[targets != UNSCORED]), targets[targets != UNSCORED])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.param_groups[0]["lr"] = learning_rate(LR, step, len(batches))
        optimizer.step()
        optimizer.zero_grad()
        bar.set_postfix(loss=loss.item(), refresh=False)
