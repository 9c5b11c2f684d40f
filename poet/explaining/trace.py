"""A caption read back through its model, word by word."""

from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray

from poet.captioner import Captioner
from poet.models.batching import make_batch
from poet.orders import Answer, Order
from poet.text.special import SOS
from poet.vision.extractor import encoded_batches
from poet.vision.video import Picture

Weights = NDArray[np.float32]


@dataclass(frozen=True)
class Word:
    text: str
    frames: Weights | None  # [F]
    nodes: Weights | None  # over a frame's parts and then the frame itself, for a model that reads parts
    aspects: Weights | None


@dataclass
class Goal:
    """A model without a manager has one."""

    frames: Weights | None = None
    words: list[Word] = field(default_factory=list)
    text: str = ""


@dataclass(frozen=True)
class Trace:
    caption: str
    pictures: list[Picture]
    part_maps: list[Weights]  # [parts, rows, columns] for each picture, if the model reads parts
    aspects: list[str]  # those that the model read
    filters: list[list[tuple[float, bool]]]  # for each layer and aspect: its score, and whether it was kept
    unused: list[str]
    goals: list[Goal]
    synthetic: bool


@torch.no_grad()
def trace(captioner: Captioner, order: Order, answer: Answer) -> Trace:
    """Of the best caption."""
    model, codec, tokens = captioner.model, captioner.codec, answer.tokens[0]
    encoded, known = codec.encode_aspects(order.aspects), codec.known(order.aspects)
    batch = make_batch([np.asarray(answer.clip)], [encoded], model)
    memory, state = model.encode(batch)
    goals = [Goal()]
    for token, previous in zip(tokens, [SOS, *codec.ids(tokens, encoded.new_words)], strict=False):
        _, after = model.step(memory, state, model.embed(torch.tensor([[previous]], device=model.device)))
        frames, aspects, new_goal, goal_frames = (
            None if part is None else part[0, 0].float().cpu().numpy() for part in model.focus(memory, state, after)
        )
        if new_goal is not None and new_goal.any():
            goals.append(Goal(goal_frames))
        nodes = frames.sum(0) if frames is not None and frames.shape[1] > 1 else None
        on_aspects = aspects if aspects is not None and known else None
        goals[-1].words.append(Word(token, None if frames is None else frames.sum(1), nodes, on_aspects))
        state = after
    goals = [goal for goal in goals if goal.words]
    for goal in goals:
        goal.text = codec.spell([word.text for word in goal.words])
    pictures = order.clip if isinstance(order.clip, list) else []
    reads_parts = goals[0].words[0].nodes is not None
    filters = [list(zip(f.scores[0].tolist(), f.kept[0].tolist(), strict=True)) for f in model.filtered(batch) if known]
    return Trace(
        answer.captions[0],
        pictures,
        _part_maps(captioner, pictures) if reads_parts and pictures else [],
        list(map(str, known)),
        filters,
        captioner.unused(order.aspects),
        goals,
        captioner.card.synthetic,
    )


def _part_maps(captioner: Captioner, pictures: list[Picture]) -> list[Weights]:
    maps: dict[int, Weights] = {}
    for indices, _, patches in encoded_batches(captioner.extractor.backbone, pictures):
        found = captioner.extractor.part_maps(patches).unflatten(2, patches.shape[1:3])
        maps |= dict(zip(indices, found.float().cpu().numpy(), strict=True))
    return [maps[index] for index in range(len(pictures))]
