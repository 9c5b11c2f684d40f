"""Poet timed beside its baselines, in one run."""

import poet  # noqa: F401  (ahead of torch, so that ours and the baseline both get its huge pages)
