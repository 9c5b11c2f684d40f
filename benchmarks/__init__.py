"""Poet timed beside its baselines, in one run."""

from poet.utils.environment import configure_process

configure_process()  # before torch is imported, so that Poet and the baseline both get huge pages
