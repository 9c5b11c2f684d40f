"""The captioner of a vision-language model that was fine-tuned on the shop."""

from pathlib import Path

from poet.inference.captioner import LoadOptions
from poet.inference.trained import TrainedCaptioner
from poet.models.config import NETWORK_FOLDER
from poet.models.vision_language import VisionLanguageModel

ROWS_AT_ONCE = 32  # of beam search


class VlmCaptioner(TrainedCaptioner):
    """Writes by plain beam search, and leaves out what the guard objects to."""

    reads_pictures = True

    def __init__(self, folder: Path, options: LoadOptions) -> None:
        super().__init__(folder, options)
        self.model = VisionLanguageModel(folder / NETWORK_FOLDER, self.device)
