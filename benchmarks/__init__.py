"""Poet timed beside its baselines, in one run."""
