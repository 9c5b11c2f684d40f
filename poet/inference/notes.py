"""What a reader of a trained model's captions should know about the data that it learned from."""

from poet.inference.captioner import SYNTHETIC_NOTE
from poet.models.config import ModelConfig

DRAFTS_NOTE = "This model learned from model-written drafts that nobody has reviewed, and may repeat their mistakes."


def training_note(config: ModelConfig) -> str:
    """Return the note that goes with each of a model's captions, or "" if it needs none."""
    applies = {SYNTHETIC_NOTE: config.synthetic, DRAFTS_NOTE: config.learned_from_drafts}
    return " ".join(note for note in applies if applies[note])
