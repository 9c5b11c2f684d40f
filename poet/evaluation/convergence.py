"""Whether a cell's training had levelled off when it stopped."""

import math

from poet.evaluation.records import TrainingRecord

LAST_SHARE = 0.2  # of the epochs


def was_still_improving(training: TrainingRecord) -> bool:
    """Return whether it ran out of epochs, with its best epoch or its lowest validation loss among the last fifth."""
    epochs = len(training.history)
    if not epochs:
        return False
    losses = [metrics.get("val/loss", math.inf) for metrics in training.history]
    last_progress = max(training.best_epoch, losses.index(min(losses)) + 1)
    patience = training.params.get("train.patience", math.inf)
    return epochs - last_progress < min(LAST_SHARE * epochs, patience)
