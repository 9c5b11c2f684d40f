"""The trainer of vlm: a vision-language model from the hub, fine-tuned on each product's frames and aspects."""

from collections.abc import Sequence
from pathlib import Path

import torch

from poet.catalog.items import Item
from poet.models.prompts import aspects_line
from poet.models.vision_language import Prompt, VisionLanguageModel
from poet.settings import Count
from poet.training.fine_tuning import FineTuner, Pair
from poet.training.job import TrainingJob
from poet.utils.storage import locate
from poet.vision.frames import sample_frames

VISION_TOWER = r".*(vision_model|vision_tower|visual\.blocks)\..*"


class VlmTrainer(FineTuner):
    """It decodes the media itself, so it runs where the workspace is."""

    frozen_modules = VISION_TOWER

    def __init__(
        self,
        job: TrainingJob,
        pretrained: str = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
        revision: str = "main",
        rank: Count = 16,
        frames: Count = 1,
        size: Count = 512,
    ) -> None:
        super().__init__(job, pretrained, revision, rank)
        self.frames = frames
        self.size = size

    def load_model(self, folder: Path, device: torch.device, dtype: torch.dtype) -> VisionLanguageModel:
        return VisionLanguageModel(folder, device, dtype)

    def pairs(self, split: str) -> list[Pair]:
        return [Pair(item, text) for item in self.items(split) for text in item.descriptions]

    def make_prompts(self, pairs: Sequence[Pair]) -> list[Prompt]:
        return [self._prompt(pair.prompt) for pair in pairs]

    def _prompt(self, item: Item) -> Prompt:
        """Fine-tuning makes an instruction needless, and the model is faster without one."""
        files = [locate(self.job.media_folder, name) for name in item.media]
        return Prompt(sample_frames(files, self.frames, self.size) if files else [], aspects_line(item.aspects))
