"""The captioner of a vision-language model that was fine-tuned on the shop."""

from collections.abc import Sequence
from pathlib import Path

from poet.inference.captioner import CaptionRequest, CaptionResult, Clip, LoadOptions
from poet.inference.trained import TrainedCaptioner
from poet.models.config import NETWORK_FOLDER
from poet.models.prompts import aspects_left_out, aspects_line
from poet.models.vision_language import Prompt, VisionLanguageModel
from poet.text.aspects import Aspect
from poet.utils.batches import batched
from poet.utils.storage import Location

ROWS_AT_ONCE = 32  # of beam search


class VlmCaptioner(TrainedCaptioner):
    """Writes by plain beam search, and leaves out what the guard objects to."""

    reads_pictures = True

    def __init__(self, folder: Path, options: LoadOptions) -> None:
        super().__init__(folder, options)
        self.model = VisionLanguageModel(folder / NETWORK_FOLDER, self.device)

    def read_media(self, files: Sequence[Location]) -> Clip:
        options = self.config.spec.options
        return self.read_frame_pair(files, options["frames"], options["size"])

    def generate(self, requests: Sequence[CaptionRequest]) -> list[CaptionResult]:
        beams = self.search.beams
        results: list[CaptionResult] = []
        for batch in batched(requests, max(1, ROWS_AT_ONCE // beams)):
            drafts = self.model.generate(
                [Prompt(request.pictures, aspects_line(request.aspects)) for request in batch],
                max_new_tokens=self.config.details["max_tokens"],
                num_beams=beams,
                num_return_sequences=beams,
                length_penalty=self.search.length_penalty,
                early_stopping=True,
                eos_token_id=self.model.processor.tokenizer.eos_token_id,  # which training ended each reply with
            )
            results += map(self.apply_guard, batched(drafts, beams), batch)
        return results

    def unused_aspects(self, aspects: Sequence[Aspect]) -> list[str]:
        return aspects_left_out(aspects)
