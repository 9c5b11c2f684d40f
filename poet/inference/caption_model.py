"""The captioner of Poet, poet-plus, the baselines and every other `CaptionModel`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from poet.details.views import Array, mix_views
from poet.features.store import Features
from poet.guard.constraints import ClaimCheck
from poet.guard.lexicon import property_checker
from poet.guard.repair import Tokens
from poet.inference.captioner import CaptionRequest, CaptionResult, LoadOptions
from poet.inference.decoding import DecodingInput, decode
from poet.inference.explanation import Explanation, Goal, Weights, Word
from poet.inference.trained import TrainedCaptioner
from poet.models.config import WEIGHTS_FILE
from poet.models.generation import make_batch
from poet.models.interface import Batch, CaptionModel, Sizes
from poet.text.aspects import Aspect
from poet.text.special import SOS
from poet.vision.extractor import encode_in_batches
from poet.vision.video import Picture


class CaptionModelCaptioner(TrainedCaptioner):
    """Writes by beam search, which the guard steers."""

    def __init__(self, folder: Path, options: LoadOptions) -> None:
        super().__init__(folder, options)
        sizes = Sizes(**self.config.details["sizes"])
        self.model: CaptionModel = self.config.spec.build(sizes)
        self.model.load_state_dict(load_file(folder / WEIGHTS_FILE))
        self.model.temperature = self.config.details.get("temperature", 1.0)  # format 1 has none
        self.model.avoids_repeats = self.search.avoid_repeats and self.model.learns  # a look-up only quotes
        self.model.to(self.device).eval()

    def generate(self, requests: Sequence[CaptionRequest]) -> list[CaptionResult]:
        """Runs in float32, because in bf16 a caption can change with its neighbours in the batch."""
        all_features = self.extract_features(requests)
        inputs = list(map(self._decoding_input, all_features, requests))
        decoded = decode(self.model, self.tokenizer, inputs, self.search)
        return [
            CaptionResult([self.tokenizer.detokenize(tokens) for tokens in candidates], candidates, features)
            for candidates, features in zip(decoded, all_features, strict=True)
        ]

    def _decoding_input(self, features: Features, request: CaptionRequest) -> DecodingInput:
        return DecodingInput(
            features=(self._view_mixing(features, request.aspects) @ features).astype(np.float16),
            aspects=request.aspects,
            constraints=self.constraints(request, self.tokenizer.detokenize, self.tokenizer.language),
            details=request.details if request.wishes.guard else None,
        )

    def _view_mixing(self, features: Features, aspects: Sequence[Aspect]) -> Array:
        """Return the matrix that fits all of a product's views into as many frames as the network was trained on."""
        if not len(features):
            return np.zeros((0, 0), np.float32)
        weights = self.detector.view_weights(features, aspects) if self.detector else np.ones(len(features), np.float32)
        return mix_views(weights, self.model.sizes.frames)

    def claim_checker(self, aspects: Sequence[Aspect]) -> ClaimCheck:
        if len(self.tokenizer.aspects) > 1:
            return self.lexicon.claim_checker(aspects)
        # A model that was trained without aspects describes what it sees, and nothing could support a material.
        return property_checker(aspects)

    def unused_aspects(self, aspects: Sequence[Aspect]) -> list[str]:
        used = self.tokenizer.learned_aspects(aspects)
        if self.model.reads_aspect_words:
            used = [aspect for aspect in self.tokenizer.aspects_with_words(aspects) if aspect in used]
        return [str(aspect) for aspect in aspects if aspect not in used]

    @torch.no_grad()
    def explain(self, request: CaptionRequest, result: CaptionResult) -> Explanation:
        known_aspects = self.tokenizer.learned_aspects(request.aspects)
        encoded = self.tokenizer.encode_aspects(request.aspects)
        features = np.asarray(result.clip, np.float16)
        mixing = self._view_mixing(features, request.aspects)
        batch = make_batch([(mixing @ features).astype(np.float16)], [encoded], self.model)
        goals = [
            self._replay(batch, mixing, tokens, self.tokenizer.ids(tokens, encoded.new_words), bool(known_aspects))
            for tokens in result.tokens
        ]

        layers = self.model.filtered(batch) if known_aspects else []
        filters = [list(zip(layer.scores[0].tolist(), layer.kept[0].tolist(), strict=True)) for layer in layers]
        reads_parts = goals[0][0].words[0].nodes is not None
        return replace(
            super().explain(request, result),
            aspects=list(map(str, known_aspects)),
            part_maps=self._part_maps(request.pictures) if reads_parts and request.pictures else [],
            filters=filters,
            goals_by_candidate=goals,
        )

    def _replay(self, batch: Batch, mixing: Array, tokens: Tokens, ids: list[int], has_aspects: bool) -> list[Goal]:
        """Feed a caption through the model again, and record what each step attended to."""
        memory, state = self.model.encode(batch)
        goals = [Goal()]
        for token, previous_id in zip(tokens, [SOS, *ids], strict=False):
            embedded = self.model.embed(torch.tensor([[previous_id]], device=self.device))
            _, next_state = self.model.step(memory, state, embedded)
            frames, aspects, new_goal, goal_frames = map(_first_row, self.model.focus(memory, state, next_state))
            state = next_state
            if not mixing.size:  # attention to the blank frame means nothing
                frames = goal_frames = None

            if new_goal is not None and new_goal.any():
                goals.append(Goal(None if goal_frames is None else goal_frames @ mixing))
            by_frame = frames.sum(1) @ mixing if frames is not None else None
            by_node = frames.sum(0) if frames is not None and frames.shape[1] > 1 else None
            goals[-1].words.append(Word(token, by_frame, by_node, aspects if has_aspects else None))

        goals = [goal for goal in goals if goal.words]
        for goal in goals:
            goal.text = self.tokenizer.detokenize([word.text for word in goal.words])
        return goals

    def _part_maps(self, pictures: list[Picture]) -> list[Weights]:
        by_index: dict[int, Weights] = {}
        for indices, _, patches in encode_in_batches(self.extractor.backbone, pictures):
            maps = self.extractor.part_maps(patches).unflatten(2, patches.shape[1:3])
            by_index.update(zip(indices, maps.float().cpu().numpy(), strict=True))
        return [by_index[index] for index in range(len(pictures))]


def _first_row(weights: Tensor | None) -> Weights | None:
    return None if weights is None else weights[0, 0].float().cpu().numpy()
